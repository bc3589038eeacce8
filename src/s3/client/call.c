#include "s3/client/call.h"

#include "base/clock.h"
#include "base/memory.h"
#include "base/text.h"
#include "s3/protocol/encoding.h"
#include "s3/protocol/packed.h"

#include <inttypes.h>

#define DOCUMENT_MAX_BYTES (32 * MIB)
#define RECEIVE_MIN_BYTES (16 * KIB)
#define RECEIVE_MAX_BYTES (256 * KIB)
#define FAR_MIN_BYTES (2 * MIB) /* more than a core's cache keeps */

void call_reset(s3_call *c, size_t number)
{
    c->number = number;
    c->kind = CALL_DOCUMENT;
    c->method = "GET";
    c->payload = c->crc32c = c->mark = c->more_headers = (slice){0};
    c->tests_checksum = c->only_new = c->impatient = c->keeps_fields = false;
    c->windowed = NULL;
    c->header[0] = '\0';
    c->document_max = DOCUMENT_MAX_BYTES;
    c->query_count = c->read_count = 0;
    buffer_clear(&c->key);
    buffer_clear(&c->etag);
    buffer_clear(&c->body);
    buffer_clear(&c->location);
    c->redirects = 0;
    c->just_redirected = false;
}

void call_as_batch(s3_call *c)
{
    c->kind = CALL_BATCH;
    c->method = "POST";
    c->query[c->query_count++] = (field){SLICE("batch"), SLICE("")};
    c->payload = buffer_slice(&c->body);
}

void call_through_window(s3_call *c, s3_windowed *windowed, uint64_t offset, uint64_t size)
{
    window_name part = windowed->whole;
    part.address += offset;
    part.size = size;
    window_name_encode(&part, &c->window_name);
    c->query[c->query_count++] = (field){SLICE(RDMA_PARAMETER), buffer_slice(&c->window_name)};
    c->windowed = windowed;
    windowed->unanswered++;
}

void call_rewind(s3_call *c)
{
    c->next_read = c->reads;
    c->next_filled = 0;
    c->position = c->end = 0;
    c->expected.kind = CHECKSUM_NONE;
    hasher_start(&c->hasher, c->kind == CALL_BATCH ? CHECKSUM_CRC32C : CHECKSUM_NONE);
    if (c->kind == CALL_READ) {
        const object_read *last = &c->reads[c->read_count - 1];
        c->position = c->reads->offset;
        c->end = last->offset + last->size;
    }
    for (size_t i = 0; c->kind == CALL_BATCH && i < c->read_count; i++) {
        c->end += c->reads[i].size;
    }
}

/* ---- The reply ---- */

/* If-Match pins the version; this is for the servers and proxies that ignore it. */
static tw_status check_version(const s3_call *c, tw_error *error)
{
    if (c->etag.size > 0 && c->reply_etag.size > 0 &&
        !slice_equal(buffer_slice(&c->etag), buffer_slice(&c->reply_etag))) {
        return call_fail_changed(error);
    }
    if (c->range_total != UINT64_MAX && c->range_total != c->object_size) {
        return call_fail_changed(error);
    }
    bool whole = c->end - c->position == c->object_size;
    if (c->status == 206 ? c->range_first != c->position : c->status != 200 || !whole) {
        return fail(error, TW_IO, "the server does not send the range that it is asked for");
    }
    return TW_OK;
}

void call_check_s3_reply(s3_call *c)
{
    if (c->read_count > 0 || c->reply_etag.size > 0) {
        c->client->answered = true;
    }
    if (c->kind == CALL_BATCH && !c->is_packed) {
        error_set(&c->fault, TW_UNSUPPORTED, "the reply is no batch");
    }
    if (c->kind == CALL_READ && check_version(c, &c->fault) == TW_OK && c->status == 200 &&
        c->client->checks_replies) {
        c->expected = c->announced;
        hasher_start(&c->hasher, c->expected.kind);
    }
}

static void take_range(s3_call *c, slice value)
{
    text_skip(&value, "bytes ");
    slice range = text_cut(&value, '/');
    text_number(text_cut(&range, '-'), &c->range_first);
    if (!text_number(value, &c->range_total)) {
        c->range_total = UINT64_MAX;
    }
}

static void take_field(s3_call *c, slice name, slice value)
{
    checksum_kind kind = checksum_kind_of(name, CHECKSUM_HEADER_PREFIX);
    if (kind != CHECKSUM_NONE) {
        /* One that joins the parts' checksums ends in "-N", and does not decode. */
        checksum sum;
        c->announced = checksum_decode(kind, value, &sum) ? sum : c->announced;
    } else if (text_matches(name, "etag")) {
        text_skip(&value, "W/");
        text_skip(&value, "\"");
        buffer_set(&c->reply_etag, text_cut(&value, '"'));
    } else if (text_matches(name, "content-range")) {
        take_range(c, value);
    } else if (text_matches(name, "content-length") && c->status == 200) {
        text_number(value, &c->range_total);
    } else if (text_matches(name, "date") && c->client->notes_dates) {
        time_decode_http(value, &c->date_s);
    } else if (text_matches(name, "content-type")) {
        c->is_packed = slice_is(value, PACKED_TYPE);
    } else if (text_matches(name, "x-amz-bucket-region")) {
        buffer_set(&c->reply_region, value);
    } else if (text_matches(name, UPLOAD_MARK_HEADER)) {
        buffer_set(&c->reply_mark, value);
    } else if (text_matches(name, "x-guploader-uploadid") ||
               (text_matches(name, "server") && slice_is(value, "UploadServer"))) {
        c->client->is_google = true;
    } else if (text_matches(name, RDMA_OFFER_HEADER)) {
        c->client->offers_rdma = true;
    } else if ((text_matches(name, "server") && slice_is(value, "Tensorwell")) ||
               text_matches(name, PACKED_OFFER_HEADER)) {
        c->client->is_tensorwell = true;
    } else if (text_matches(name, "server") && slice_starts_with(value, slice_of("MinIO"))) {
        c->client->is_minio = true;
    }
}

slice call_field(const s3_call *c, const char *name)
{
    for (slice rest = buffer_slice(&c->reply_fields); rest.size > 0;) {
        slice line = text_cut(&rest, '\0');
        if (text_matches(text_cut(&line, ':'), name)) {
            return text_trim(line);
        }
    }
    return slice_of("");
}

static size_t take_header(char *data, size_t one, size_t size, void *context)
{
    s3_call *c = context;
    slice line = {data, size};
    line = text_cut(&line, size > 1 && data[size - 2] == '\r' ? '\r' : '\n');
    c->received_bytes += size;
    if (text_skip(&line, "HTTP/")) {
        uint64_t status = 0;
        text_cut(&line, ' ');
        text_number(text_cut(&line, ' '), &status);
        c->status = (long)status;
    } else if (line.size > 0) {
        if (c->protocol->keeps_fields || c->keeps_fields) {
            buffer_printf(&c->reply_fields, "%.*s%c", SLICE_ARG(line), 0);
        }
        slice name = text_cut(&line, ':');
        take_field(c, name, text_trim(line));
    } else if (c->status / 100 == 2 && !c->accepted) {
        c->protocol->check_reply(c);
        c->accepted = c->read_count > 0 && c->fault.status == TW_OK;
    }
    return c->fault.status == TW_OK ? size : 0;
}

/* Puts bytes into the reads' places, and drops what lies between two. */
static void scatter(s3_call *c, slice bytes)
{
    hasher_add(&c->hasher, bytes);
    c->client->counts.bytes += bytes.size;
    bool far = c->kind == CALL_READ && c->end - c->reads->offset >= FAR_MIN_BYTES;
    while (bytes.size > 0) {
        const object_read *r = c->next_read;
        uint64_t gap =
            c->kind == CALL_READ && c->position < r->offset ? r->offset - c->position : 0;
        size_t size = MIN(bytes.size, gap ? gap : r->size - c->next_filled);
        if (!gap && far) {
            memory_copy_far(r->to + c->next_filled, bytes.data, size);
        } else if (!gap) {
            memcpy(r->to + c->next_filled, bytes.data, size);
        }
        c->next_filled += gap ? 0 : (uint32_t)size;
        if (c->next_filled == r->size) {
            c->next_read++;
            c->next_filled = 0;
        }
        c->position += size;
        bytes = slice_from(bytes, size);
    }
}

static size_t take_body(char *data, size_t one, size_t size, void *context)
{
    s3_call *c = context;
    size_t wanted = c->accepted ? MIN(size, c->end - c->position) : 0;
    c->received_bytes += size;
    scatter(c, (slice){data, wanted});
    buffer_append(&c->document, data + wanted, size - wanted);
    if (c->document.failed || c->document.size > c->document_max) {
        error_set(&c->fault, TW_IO, "the reply has over %d MiB that were not asked for",
                  (int)(c->document_max / MIB));
        return 0;
    }
    c->hung_up = c->hangs_up && c->position == c->end;
    return c->hung_up ? 0 : size;
}

/* ---- The request ---- */

static tw_status open_handle(s3_call *c, tw_error *error)
{
    c->handle = http_handle(c->client->ca_bundle, c->problem);
    if (!c->handle) {
        return fail_memory(error);
    }
    curl_easy_setopt(c->handle, CURLOPT_PRIVATE, c);
    curl_easy_setopt(c->handle, CURLOPT_CONNECTTIMEOUT_MS, (long)(c->client->stall_ns / NS_PER_MS));
    curl_easy_setopt(c->handle, CURLOPT_HEADERFUNCTION, take_header);
    curl_easy_setopt(c->handle, CURLOPT_HEADERDATA, c);
    curl_easy_setopt(c->handle, CURLOPT_WRITEFUNCTION, take_body);
    curl_easy_setopt(c->handle, CURLOPT_WRITEDATA, c);
    return TW_OK;
}

static void clear_attempt(s3_call *c)
{
    c->received_bytes = c->range_first = 0;
    c->range_total = UINT64_MAX;
    c->status = c->date_s = 0;
    c->accepted = c->is_packed = c->hangs_up = c->hung_up = false;
    c->pause_ns = 0;
    c->announced.kind = CHECKSUM_NONE;
    c->fault.status = TW_OK;
    c->problem[0] = '\0';
    buffer_clear(&c->reply_etag);
    buffer_clear(&c->reply_region);
    buffer_clear(&c->reply_mark);
    buffer_clear(&c->reply_fields);
    buffer_clear(&c->document);
}

/* Leaves the URL in `document`, which libcurl copies before any reply comes; returns its path. */
static slice write_url(s3_call *c, const s3_target *t)
{
    buffer *url = &c->document;
    buffer_add_text(url, t->scheme);
    buffer_add(url, buffer_slice(&t->host));
    size_t path_at = url->size;
    buffer_add(url, buffer_slice(&t->path));
    if (c->key.size > 0 || t->path.size == 0 || !c->client->bucket[0]) {
        buffer_add_byte(url, '/');
    }
    uri_encode(url, buffer_slice(&c->key), true);
    size_t path_size = url->size - path_at;
    for (size_t i = 0; i < c->query_count; i++) {
        buffer_printf(url, "%c%.*s=", i ? '&' : '?', SLICE_ARG(c->query[i].name));
        uri_encode(url, c->query[i].value, false);
    }
    curl_easy_setopt(c->handle, CURLOPT_URL, buffer_text(url));
    return url->failed ? slice_of("") : (slice){url->data + path_at, path_size};
}

static void add_header(client_request *request, const char *name, slice value)
{
    if (value.size > 0) {
        request->headers[request->header_count++] = (field){slice_of(name), value};
    }
}

/* `md5` holds that header's value until the request is signed. */
static void add_change_headers(s3_call *c, client_request *request, buffer *md5)
{
    buffer *lines = &c->scratch;
    bool has_type = false;
    for (slice rest = request->more_headers = c->more_headers; rest.size > 0;) {
        has_type |= slice_starts_with(text_cut(&rest, '\0'), slice_of("content-type:"));
    }
    if (!has_type) {
        buffer_printf(lines, "Content-Type: application/octet-stream%c", 0);
    }
    request->body_unsigned = c->crc32c.size > 0;
    add_header(request, checksum_kinds[CHECKSUM_CRC32C].header, c->crc32c);
    add_header(request, UPLOAD_MARK_HEADER, c->mark);
    /* Unlike the other checksums, a part's MD5 need not be announced when its upload begins. */
    checksum sum;
    c->sent_md5 = !c->windowed && account_needs_md5(c->client->account, c->client->bucket) &&
                  checksum_of(CHECKSUM_MD5, c->payload, &sum);
    if (c->sent_md5) {
        base64_encode(md5, checksum_bytes(&sum));
        lines->failed |= md5->failed;
        add_header(request, "content-md5", buffer_slice(md5));
    }
    /* Google Cloud Storage heeds If-None-Match only on reads. */
    if (c->only_new && c->client->is_google) {
        request->dialect = &sigv4_google;
        request->service = sigv4_google.service;
        request->requester_pays = false;
        add_header(request, "x-goog-if-generation-match", slice_of("0"));
    } else if (c->only_new) {
        buffer_printf(lines, "If-None-Match: *%c", 0);
    }
}

static void write_headers(s3_call *c, s3_target *t, slice path)
{
    buffer *lines = &c->scratch;
    buffer_clear(lines);
    client_request request = {c->method,
                              sigv4_aws.service,
                              t->region,
                              path,
                              c->query,
                              c->query_count,
                              c->payload,
                              {{SLICE("host"), buffer_slice(&t->host)}},
                              1,
                              c->client->requester_pays,
                              .dialect = &sigv4_aws};
    buffer md5 = {0};
    if (c->kind == CALL_BATCH) {
        buffer_printf(lines, "Content-Type: " PACKED_TYPE "%c", 0);
    } else if (c->kind == CALL_CHANGE) {
        add_change_headers(c, &request, &md5);
    } else if (c->kind == CALL_PROBE) {
        buffer_printf(lines, "Range: bytes=0-0%c", 0);
    } else if (c->kind == CALL_READ && c->end - c->position < c->object_size) {
        buffer_printf(lines, "Range: bytes=%" PRIu64 "-%" PRIu64 "%c", c->position, c->end - 1, 0);
    } else if (c->kind == CALL_READ && c->client->checks_replies) {
        add_header(&request, "x-amz-checksum-mode", slice_of("ENABLED"));
    }
    if (c->header[0]) {
        buffer_printf(lines, "%s%c", c->header, 0);
    }
    if (c->kind == CALL_READ && c->etag.size > 0) {
        buffer_printf(lines, "If-Match: \"%.*s\"%c", SLICE_ARG(buffer_slice(&c->etag)), 0);
    }
    credentials_sign(&t->credentials, &t->signer, &request, lines);
    buffer_free(&md5);
}

tw_status call_write_s3_request(s3_call *c, s3_target *t, interrupter stop, tw_error *error)
{
    TRY(s3_update_target(c->client, t, stop, error));
    write_headers(c, t, write_url(c, t));
    return TW_OK;
}

tw_status call_begin(s3_call *c, s3_target *t, interrupter stop, tw_error *error)
{
    if (!c->handle) {
        TRY(open_handle(c, error));
    }
    clear_attempt(c);
    if (c->kind != CALL_READ || c->position == c->end) {
        call_rewind(c);
    }
    TRY(c->protocol->write_request(c, t, stop, error));
    curl_slist_free_all(c->headers);
    c->headers = http_headers(&c->scratch);
    if (!c->headers || c->document.failed || c->key.failed || c->etag.failed || c->body.failed) {
        return fail_memory(error);
    }
    buffer_clear(&c->document);
    c->generation = t->generation;
    curl_easy_setopt(c->handle, CURLOPT_HTTPHEADER, c->headers);
    uint64_t expected_bytes = c->header[0] ? RECEIVE_MAX_BYTES : c->end - c->position;
    curl_easy_setopt(c->handle, CURLOPT_BUFFERSIZE,
                     (long)clamp(expected_bytes, RECEIVE_MIN_BYTES, RECEIVE_MAX_BYTES));
    if (c->method[0] == 'P') {
        curl_easy_setopt(c->handle, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)c->payload.size);
        curl_easy_setopt(c->handle, CURLOPT_POSTFIELDS, c->payload.size ? c->payload.data : "");
    } else {
        curl_easy_setopt(c->handle, CURLOPT_HTTPGET, 1L);
    }
    curl_easy_setopt(c->handle, CURLOPT_CUSTOMREQUEST, c->kind == CALL_CHANGE ? c->method : NULL);
    return TW_OK;
}

uint64_t call_progress(const s3_call *c)
{
    curl_off_t sent = 0;
    curl_easy_getinfo(c->handle, CURLINFO_SIZE_UPLOAD_T, &sent);
    return c->received_bytes + (uint64_t)sent;
}

void call_close(s3_call *c)
{
    curl_easy_cleanup(c->handle);
    curl_slist_free_all(c->headers);
    hasher_close(&c->hasher);
    buffer *buffers[] = {&c->key,          &c->etag,     &c->body,        &c->reply_etag,
                         &c->reply_region, &c->document, &c->scratch,     &c->window_name,
                         &c->reply_mark,   &c->location, &c->reply_fields};
    for (size_t i = 0; i < COUNT_OF(buffers); i++) {
        buffer_free(buffers[i]);
    }
}
