/* Signatures, framing, checksums and encodings. The signatures are the examples in AWS's
 * "Authenticating Requests (AWS Signature Version 4)" for S3. */
#include "support.h"

#include "s3/protocol/chunked.h"
#include "s3/protocol/crc.h"
#include "s3/protocol/xml.h"

#define TIME "20130524T000000Z"
#define SCOPE "20130524/us-east-1/s3/aws4_request"
#define FIELD(name, value)                                                                         \
    {                                                                                              \
        SLICE(name), SLICE(value)                                                                  \
    }

static signer example_signer(void)
{
    signer s = {0};
    assert_true(
        signer_derive(&s, slice_of("wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY"), slice_of(SCOPE)));
    return s;
}

static void assert_slice(slice got, const char *wanted)
{
    assert_string_equal(text("%.*s", SLICE_ARG(got)), wanted);
}

static void a_request_is_signed_as_aws_does(void **state)
{
    const field query[] = {FIELD("prefix", "J"), FIELD("max-keys", "2")};
    const field headers[] = {
        FIELD("x-amz-date", TIME),
        FIELD("unsigned", "anything"),
        FIELD("host", "  examplebucket.s3.amazonaws.com "),
        FIELD("x-amz-content-sha256", SIGV4_EMPTY_HASH),
    };
    sigv4_request request = {SLICE("GET"),
                             SLICE("/"),
                             query,
                             COUNT_OF(query),
                             headers,
                             COUNT_OF(headers),
                             SLICE("host;x-amz-content-sha256;x-amz-date"),
                             SLICE(SIGV4_EMPTY_HASH),
                             SLICE(TIME),
                             SLICE(SCOPE)};
    signer s = example_signer();
    char signature[SIGNATURE_DIGITS];
    for (int again = 0; again < 2; again++) {
        assert_true(sigv4_sign(&s, &request, signature));
        assert_slice((slice){signature, sizeof signature},
                     "34b48302e7b5fa45bde8084f4b7868a86f0a534bc59db6670ed5711ef69dc6f7");
    }
    assert_false(signature_equal(signature, (slice){signature, sizeof signature - 1}));
    signer_close(&s);
}

static buffer example_body(void)
{
    const char *const signatures[] = {
        "b474d8862b1487a5145d686f57f013e54db672cee1c953b3010fb58501ef5aa2",
        "1c1344b170168f8e65b41376b44b20fe354e373826ccbbe2c1d40a8cae51e5c7",
        "2ca2aba2005185cf7159c6277faf83795951dd77a3a99e6e65d5c9f85863f992",
    };
    const size_t sizes[] = {65536, 1024, 0};
    buffer body = {0};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        buffer_printf(&body, "%zx;chunk-signature=%s\r\n", sizes[i], signatures[i]);
        memset(buffer_extend(&body, sizes[i]), 'a', sizes[i]);
        buffer_add_text(&body, sizes[i] ? "\r\n" : "");
    }
    buffer_add_text(&body,
                    "x-amz-checksum-crc32c:sOO8/Q==\r\nx-amz-trailer-signature:"
                    "d81f82fc3505edab99d459891051a732e8730629a2e4a59689829ca17fe2e435\r\n\r\n");
    if (!body.data) {
        abort();
    }
    return body;
}

/* Whether the body, in pieces of random sizes, passes and gives the example's bytes. Any other
 * outcome must be a refusal. */
static bool decodes(slice body, uint64_t *random)
{
    signer key = example_signer();
    chunked c = {0};
    assert_true(chunked_expect_signatures(
        &c, &key, slice_of(TIME), slice_of(SCOPE),
        "106e2a8a18243abcf37539882f36619c00e2dfc72633413f02d3b74544bfeb8e"));
    hasher crc = {0};
    hasher_start(&crc, CHECKSUM_CRC32C);
    chunked_result result = CHUNKED_OK;
    while (body.size > 0 && result == CHUNKED_OK) {
        char piece[4096];
        size_t size = 1 + next_random(random) % (next_random(random) % 2 ? 9 : sizeof piece);
        size = MIN(size, body.size);
        memcpy(piece, body.data, size);
        body = slice_from(body, size);
        result = chunked_decode(&c, piece, &size);
        hasher_add(&crc, (slice){piece, size});
    }
    bool passed = result == CHUNKED_OK && chunked_finish(&c) == CHUNKED_OK && c.trailer.kind;
    checksum sum;
    assert_true(hasher_finish(&crc, &sum));
    assert_true(!passed || checksum_equal(&sum, &c.trailer));
    chunked_close(&c);
    signer_close(&key);
    return passed;
}

static void signed_chunks_pass_in_any_pieces_and_only_whole(void **state)
{
    buffer body = example_body();
    uint64_t random = 1;
    for (int i = 0; i < 20; i++) {
        assert_true(decodes(buffer_slice(&body), &random));
    }
    /* The last two bytes are a blank line. */
    for (size_t cut = 3; cut < 400; cut++) {
        assert_false(decodes((slice){body.data, body.size - cut}, &random));
    }
    for (size_t i = 0; i < 500; i++) {
        size_t at = i < 100 ? i : body.size - 1 - (i - 100);
        body.data[at] ^= 1;
        assert_false(decodes(buffer_slice(&body), &random));
        body.data[at] ^= 1;
    }
    buffer_free(&body);
}

static uint64_t crc64_by_bits(const char *data, size_t size)
{
    uint64_t crc = UINT64_MAX;
    for (size_t i = 0; i < 8 * size; i++) {
        crc ^= (uint8_t)data[i / 8] >> i % 8 & 1;
        crc = crc >> 1 ^ (crc & 1 ? CRC64_POLYNOMIAL : 0);
    }
    return ~crc;
}

static void crc64_matches_its_definition(void **state)
{
    assert_int_equal(crc64_nvme(0, "123456789", 9), 0xae8b14860a799888U);
    char *data = seeded_bytes(1, 1000);
    for (size_t size = 0; size < 900; size++) {
        const char *start = data + size % 17;
        uint64_t first = crc64_nvme(0, start, size / 3);
        assert_int_equal(crc64_nvme(first, start + size / 3, size - size / 3),
                         crc64_by_bits(start, size));
    }
    free(data);
}

static void crcs_of_parts_join_to_that_of_the_whole(void **state)
{
    const size_t size = 100000;
    char *data = seeded_bytes(2, size);
    for (checksum_kind kind = CHECKSUM_CRC32; kind <= CHECKSUM_CRC64NVME; kind++) {
        for (size_t cut = 0; cut <= size; cut += 12500) {
            checksum sums[3];
            assert_true(checksum_of(kind, (slice){data, size}, &sums[0]));
            assert_true(checksum_of(kind, (slice){data, cut}, &sums[1]));
            assert_true(checksum_of(kind, (slice){data + cut, size - cut}, &sums[2]));
            checksum_join(&sums[1], &sums[2], size - cut);
            assert_true(checksum_equal(&sums[0], &sums[1]));
        }
    }
    free(data);
}

static void encodings_go_there_and_back(void **state)
{
    buffer out = {0};
    for (size_t size = 1; size <= 64; size++) {
        char *data = seeded_bytes(size, size);
        char back[3 * 64];
        buffer_clear(&out);
        uri_encode(&out, (slice){data, size}, size % 2);
        assert_true(slice_equal(uri_decode(buffer_slice(&out), true, back), (slice){data, size}));
        buffer_clear(&out);
        base64_encode(&out, (slice){data, size});
        assert_true(base64_decode(buffer_slice(&out), back, size));
        assert_memory_equal(back, data, size);
        assert_false(base64_decode(buffer_slice(&out), back, size - 1));
        assert_false(base64_decode(buffer_slice(&out), back, size + 1));
        free(data);
    }
    buffer_clear(&out);
    uri_encode(&out, slice_of("@AZ[`az{/09:-._~ +"), true);
    assert_slice(buffer_slice(&out), "%40AZ%5B%60az%7B/09%3A-._~%20%2B");
    assert_slice(uri_decode(slice_of("50%+%zz%41%4"), false, out.data), "50%+%zzA%4");
    buffer_free(&out);

    const char *const times[] = {"Sun, 06 Nov 1994 08:49:37 GMT", "Sunday, 06-Nov-94 08:49:37 GMT",
                                 "Sun Nov  6 08:49:37 1994"};
    for (size_t i = 0; i < COUNT_OF(times); i++) {
        int64_t seconds = 0;
        assert_true(time_decode_http(slice_of(times[i]), &seconds));
        assert_int_equal(seconds, 784111777);
    }
}

static bool note_element(void *context, slice path, slice content)
{
    buffer_printf(context, "%.*s=%.*s;", SLICE_ARG(path), SLICE_ARG(content));
    return true;
}

static void a_document_gives_its_elements_with_their_text(void **state)
{
    buffer document = {0};
    buffer seen = {0};
    xml_begin(&document, "Root");
    buffer_add_text(&document, "\n <A>");
    xml_word(&document, "B", " <&>\r\n\t");
    buffer_add_text(&document, "<s3:C><![CDATA[<x>]]></s3:C></A><!-- c --></Root>");
    assert_true(xml_parse(buffer_slice(&document), "Root", note_element, &seen));
    assert_slice(buffer_slice(&seen), "A/B= <&>\r\n\t;A/C=<x>;A=;");
    assert_false(xml_parse(buffer_slice(&document), "Other", note_element, &seen));
    buffer_free(&document);
    buffer_free(&seen);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_request_is_signed_as_aws_does),
        cmocka_unit_test(signed_chunks_pass_in_any_pieces_and_only_whole),
        cmocka_unit_test(crc64_matches_its_definition),
        cmocka_unit_test(crcs_of_parts_join_to_that_of_the_whole),
        cmocka_unit_test(encodings_go_there_and_back),
        cmocka_unit_test(a_document_gives_its_elements_with_their_text),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
