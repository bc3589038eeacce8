/* What a client can send to the server. */
#include "fuzz.h"

#include "base/text.h"
#include "s3/protocol/packed.h"
#include "s3/protocol/window.h"
#include "server/exchange.h"
#include "server/http/authenticate.h"
#include "server/http/reply.h"
#include "server/http/steps.h"
#include "server/ops/batch.h"
#include "server/ops/conditions.h"
#include "server/ops/lifecycle.h"
#include "store/format/lifecycle.h"

#define FIELDS_MAX SIGV4_QUERY_MAX

static chunked_result decode_in_steps(slice body, size_t step, bool is_signed, buffer *plain)
{
    chunked c = {0};
    if (is_signed) {
        signer key = {0};
        slice scope = SLICE("20260101/us-east-1/s3/aws4_request");
        REQUIRE(signer_derive(&key, slice_of("secret"), scope));
        REQUIRE(chunked_expect_signatures(&c, &key, slice_of("20260101T000000Z"), scope,
                                          SIGV4_EMPTY_HASH));
        signer_close(&key);
    }
    chunked_result result = CHUNKED_OK;
    for (size_t size = 0; result == CHUNKED_OK && body.size > 0;) {
        size = MIN(step, body.size);
        char *piece = memcpy(malloc(size), body.data, size);
        body = slice_from(body, size);
        result = chunked_decode(&c, piece, &size);
        buffer_append(plain, piece, result == CHUNKED_OK ? size : 0);
        free(piece);
    }
    result = result == CHUNKED_OK ? chunked_finish(&c) : result;
    chunked_close(&c);
    return result;
}

/* The outcome must not depend on where the network cuts the body. */
void fuzz_chunked(slice input)
{
    size_t step = input.size > 0 ? (uint8_t)*input.data : 0;
    slice body = slice_from(input, input.size > 0);
    buffer plain[2] = {0};
    chunked_result whole = decode_in_steps(body, SIZE_MAX, step % 2, &plain[0]);
    REQUIRE(decode_in_steps(body, 1 + step / 2, step % 2, &plain[1]) == whole);
    REQUIRE(whole != CHUNKED_OK || slice_equal(buffer_slice(&plain[0]), buffer_slice(&plain[1])));
    buffer_free(&plain[0]);
    buffer_free(&plain[1]);
}

static authenticator checker = {.keys_checked = true};

static request *new_request(void)
{
    static service s = {.files.mutex = PTHREAD_MUTEX_INITIALIZER};
    if (!s.store) {
        s.files.store = s.store = fuzz_store();
        REQUIRE(keyring_open(s.store, "test", "secret", &checker.keys, NULL) == TW_OK);
    }
    request *r = calloc(1, sizeof *r);
    field *fields = calloc(FIELDS_MAX, 2 * sizeof *fields);
    REQUIRE(r && fields);
    *r = (request){&s, .method = SLICE("POST"), .name = {SLICE("data"), SLICE("")}, .query = fields,
                   .headers = fields + FIELDS_MAX};
    return r;
}

/* The path, and then lines: `?name=value` for the query, and `name:value` for a header. NOW stands
 * for today's date, and LATER for this moment. */
void fuzz_signature(slice input)
{
    buffer text = {0};
    for (slice rest = input; rest.size > 0;) {
        const char *format = text_skip(&rest, "NOW")     ? "%Y%m%d"
                             : text_skip(&rest, "LATER") ? TIME_SIGNED
                                                         : NULL;
        if (format) {
            time_encode(&text, format, time(NULL));
        } else {
            buffer_add_byte(&text, *rest.data);
            rest = slice_from(rest, 1);
        }
    }
    slice rest = {buffer_text(&text), MIN(text.size, HEADERS_MAX_BYTES)};
    request *r = new_request();
    r->path = text_cut(&rest, '\n');
    while (rest.size > 0 && MAX(r->query_count, r->header_count) < FIELDS_MAX) {
        slice line = text_cut(&rest, '\n');
        bool asks = text_skip(&line, "?");
        field *f = asks ? &r->query[r->query_count++] : &r->headers[r->header_count++];
        f->name = text_cut(&line, asks ? '=' : ':');
        f->value = line;
    }
    r->sent_header_count = r->header_count;
    r->code = authenticate(&checker, r);
    REQUIRE(!r->key);
    if (r->code != S3_OK) {
        reply_error(r);
    }
    request_close(r);
    free(r);
    buffer_free(&text);
}

/* And the other small parsers of a request's values. */
void fuzz_range(slice input)
{
    byte_range range;
    static const uint64_t totals[] = {0, 1, 10, UINT32_MAX, UINT64_MAX};
    for (size_t i = 0; i < COUNT_OF(totals) && range_decode(input, &range); i++) {
        uint64_t first = 0;
        uint64_t size = 0;
        REQUIRE(!range_resolve(range, totals[i], &first, &size) ||
                (size > 0 && first < totals[i] && size <= totals[i] - first));
    }
    time_decode_http(input, &(int64_t){0});
    etag_is_listed(input, &(etag){.parts = 2});
    checksum_decode(CHECKSUM_SHA256, input, &(checksum){0});
    buffer bytes = {0};
    window_name_decode(input, &bytes, &(window_name){0});
    buffer_clear(&bytes);
    uri_encode(&bytes, input, true);
    char *decoded = malloc(bytes.size + 1);
    REQUIRE(
        slice_equal(uri_decode((slice){buffer_text(&bytes), bytes.size}, false, decoded), input));
    uri_decode(input, true, decoded);
    free(decoded);
    buffer_free(&bytes);
}

/* After `P` comes the packed form, and after anything else JSON Lines. */
void fuzz_batch(slice input)
{
    request *r = new_request();
    r->key = keyring_find(checker.keys, slice_of("test"));
    if (text_skip(&input, "P")) {
        r->headers[r->header_count++] = (field){SLICE("content-type"), SLICE(PACKED_TYPE)};
    }
    buffer_set(&r->payload.data, input);
    step_context with = {.reader.store = r->service->store};
    for (r->next = read_batch; r->next;) {
        step_run(r, &with);
    }
    REQUIRE(r->code == S3_OK || s3_errors[r->code].status < 500);
    reader_close(&with.reader);
    request_close(r);
    free(r);
}

/* All that is accepted must read back. The input also stands for stored rules. */
void fuzz_lifecycle(slice input)
{
    buffer rules = {0};
    lifecycle_rule rule;
    size_t at = 0;
    if (lifecycle_parse(input, &rules, &(const char *){NULL}) == S3_OK) {
        while (lifecycle_next(buffer_slice(&rules), &at, &rule)) {
            REQUIRE(rule_has(&rule, RULE_ENABLED) && rule.prefix.size <= KEY_MAX_BYTES);
        }
        REQUIRE(at == rules.size);
    }
    for (at = 0; lifecycle_next(input, &at, &rule);) {
        rule_selects(&rule, &(object){.facts.metadata = rule.tags});
    }
    buffer_free(&rules);
}
