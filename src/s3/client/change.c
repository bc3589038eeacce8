#include "s3/client/change.h"

#include "base/clock.h"
#include "base/text.h"
#include "s3/protocol/encoding.h"
#include "s3/protocol/xml.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>

#define MD5_BYTES 16

/* The save has failed already, perhaps because the server is gone. */
#define ABORT_NS (5 * NS_PER_S)

/* What confirms a change: this element of this document, or with no `root` the reply's ETag. */
typedef struct proof {
    buffer *text;
    const char *root;
    const char *element;
} proof;

static s3_call *begin_change(s3_session *s, const char *method, slice key)
{
    s3_call *c = session_begin(s, CALL_CHANGE, key);
    c->method = method;
    return c;
}

static s3_call *begin_upload_change(s3_session *s, const char *method, const s3_upload *u)
{
    s3_call *c = begin_change(s, method, u->key);
    c->query[c->query_count++] = (field){SLICE("uploadId"), buffer_slice(&u->id)};
    return c;
}

static bool take_proof(void *context, slice path, slice text)
{
    const proof *p = context;
    if (slice_is(path, p->element)) {
        buffer_set(p->text, text);
    }
    return true;
}

static tw_status finish_with_proof(void *context, s3_call *c, tw_status outcome, tw_error *error)
{
    TRY(outcome);
    const proof *p = context;
    if (!p->root) {
        buffer_set(p->text, buffer_slice(&c->reply_etag));
    } else if (!xml_parse(call_document(c), p->root, take_proof, context)) {
        buffer_clear(p->text);
    }
    return p->text->size > 0
               ? TW_OK
               : fail(error, TW_IO, "the server does not confirm the write; check the endpoint");
}

static tw_status send_bytes(s3_session *s, s3_call *c, s3_bytes bytes, buffer *etag,
                            tw_error *error)
{
    buffer text = {0};
    if (bytes.by_crc) {
        checksum sum = checksum_of_crc(CHECKSUM_CRC32C, bytes.crc);
        base64_encode(&text, checksum_bytes(&sum));
    }
    if (text.failed) {
        buffer_free(&text);
        return fail_memory(error);
    }
    c->payload = bytes.data;
    c->crc32c = buffer_slice(&text);
    if (bytes.windowed) {
        call_through_window(c, bytes.windowed, 0, bytes.windowed->whole.size);
    }
    tw_status status = session_send(s, finish_with_proof, &(proof){etag}, error);
    buffer_free(&text);
    return status;
}

tw_status s3_put(s3_session *s, slice key, s3_bytes bytes, tw_error *error)
{
    buffer etag = {0};
    tw_status status = send_bytes(s, begin_change(s, "PUT", key), bytes, &etag, error);
    buffer_free(&etag);
    return status;
}

static tw_status finish_crc_test(void *refused, s3_call *c, tw_status outcome, tw_error *error)
{
    const char *text = buffer_text(&c->document);
    *(bool *)refused =
        c->status == 400 && (strstr(text, ">BadDigest<") || strstr(text, "ChecksumMismatch<"));
    return outcome;
}

bool s3_checks_crc(s3_session *s, slice key)
{
    s3_call *c = begin_change(s, "PUT", key);
    c->payload = slice_of("?");
    c->crc32c = slice_of("AAAAAQ==");
    c->tests_checksum = true;
    bool refused = false;
    if (session_send(s, finish_crc_test, &refused, &(tw_error){0}) == TW_OK) {
        s3_delete(s, key, &(tw_error){0});
    }
    return refused;
}

/* AWS answers 204 for a key that is not there, and Google Cloud Storage 404. */
static tw_status finish_delete(void *context, s3_call *c, tw_status outcome, tw_error *error)
{
    bool absent = outcome == TW_NOT_FOUND && strstr(buffer_text(&c->document), ">NoSuchKey<");
    return absent ? TW_OK : outcome;
}

tw_status s3_delete(s3_session *s, slice key, tw_error *error)
{
    begin_change(s, "DELETE", key);
    return session_send(s, finish_delete, NULL, error);
}

tw_status upload_begin(s3_session *s, s3_upload *u, tw_error *error)
{
    uint8_t nonce[sizeof u->mark / 2];
    if (getrandom(nonce, sizeof nonce, 0) != sizeof nonce) {
        return fail_errno(error, errno, "cannot get random bytes");
    }
    if (u->origin != 0) {
        memcpy(nonce, &u->origin, sizeof u->origin);
    }
    hex_encode(nonce, sizeof nonce, u->mark);
    u->etags = calloc(u->part_count, sizeof *u->etags);
    if (!u->etags) {
        return fail_memory(error);
    }
    s3_call *c = begin_change(s, "POST", u->key);
    c->query[c->query_count++] = (field){SLICE("uploads"), SLICE("")};
    c->mark = (slice){u->mark, u->unmarked ? 0 : sizeof u->mark};
    c->more_headers = u->more_headers;
    proof id = {&u->id, "InitiateMultipartUploadResult", "UploadId"};
    return session_send(s, finish_with_proof, &id, error);
}

tw_status upload_part(s3_session *s, s3_upload *u, size_t part, s3_bytes bytes, tw_error *error)
{
    char number[24];
    snprintf(number, sizeof number, "%zu", part + 1);
    s3_call *c = begin_change(s, "PUT", u->key);
    c->query[c->query_count++] = (field){SLICE("partNumber"), slice_of(number)};
    c->query[c->query_count++] = (field){SLICE("uploadId"), buffer_slice(&u->id)};
    return send_bytes(s, c, bytes, &u->etags[part], error);
}

/* Whether an ETag is the MD5 of the parts' ETags, and their number. */
static bool joins_etags(const s3_upload *u, slice etag)
{
    hasher md5 = {0};
    hasher_start(&md5, CHECKSUM_MD5);
    char digest[MD5_BYTES] = "";
    for (size_t i = 0; i < u->part_count; i++) {
        hex_decode(buffer_slice(&u->etags[i]), digest, sizeof digest);
        hasher_add(&md5, (slice){digest, sizeof digest});
    }
    checksum sum;
    bool same = hasher_finish(&md5, &sum) &&
                hex_decode(text_cut(&etag, '-'), digest, sizeof digest) &&
                memcmp(digest, sum.bytes, sizeof digest) == 0;
    hasher_close(&md5);
    return same;
}

/* With SSE-KMS, DSSE-KMS or SSE-C no ETag is an MD5, so the mark tells whose the object is. The
 * ETag serves where a server keeps no metadata. */
static tw_status match_upload(void *context, s3_call *c, tw_status outcome, tw_error *error)
{
    TRY(outcome);
    const s3_upload *u = context;
    bool ours = slice_equal(buffer_slice(&c->reply_mark), (slice){u->mark, sizeof u->mark}) ||
                joins_etags(u, buffer_slice(&c->reply_etag));
    return ours && c->range_total == u->size ? TW_OK
                                             : fail(error, TW_CHANGED, "the object is another");
}

static tw_status complete(s3_session *s, s3_upload *u, tw_error *error)
{
    buffer document = {0};
    buffer etag = {0};
    xml_begin(&document, "CompleteMultipartUpload");
    for (size_t i = 0; i < u->part_count; i++) {
        xml_open(&document, "Part");
        xml_number(&document, "PartNumber", i + 1);
        buffer_add_text(&document, "<ETag>\"");
        xml_escape(&document, buffer_slice(&u->etags[i]));
        buffer_add_text(&document, "\"</ETag>");
        xml_close(&document, "Part");
    }
    xml_close(&document, "CompleteMultipartUpload");
    begin_upload_change(s, "POST", u)->payload = buffer_slice(&document);
    proof done = {&etag, "CompleteMultipartUploadResult", "ETag"};
    tw_status status =
        document.failed ? fail_memory(error) : session_send(s, finish_with_proof, &done, error);
    buffer_free(&document);
    buffer_free(&etag);
    /* An attempt whose reply was lost may have completed it, so that the next found no upload. */
    if (status != TW_CHANGED) {
        return status;
    }
    tw_error cause;
    session_begin(s, CALL_PROBE, u->key);
    tw_status found = session_send(s, match_upload, u, &cause);
    if (found == TW_OK || found == TW_CHANGED || found == TW_NOT_FOUND) {
        return found == TW_OK ? TW_OK : status;
    }
    error_prefix(&cause, "the upload may or may not have been completed");
    return error_copy(error, &cause);
}

static bool is_past(void *deadline_ns)
{
    return monotonic_ns() > *(const int64_t *)deadline_ns;
}

static void abort_upload(s3_client *client, const s3_upload *u)
{
    int64_t deadline_ns = monotonic_ns() + ABORT_NS;
    s3_session *s = NULL;
    if (session_open(client, 1, (interrupter){is_past, &deadline_ns}, &s, NULL) == TW_OK) {
        begin_upload_change(s, "DELETE", u);
        session_send(s, finish_delete, NULL, NULL);
    }
    session_close(s);
}

tw_status upload_end(s3_session *s, s3_upload *u, tw_status status, tw_error *error)
{
    status = status == TW_OK ? complete(s, u, error) : status;
    if (status != TW_OK && u->id.size > 0) {
        abort_upload(session_client(s), u);
    }
    for (size_t i = 0; u->etags && i < u->part_count; i++) {
        buffer_free(&u->etags[i]);
    }
    free(u->etags);
    buffer_free(&u->id);
    return status;
}
