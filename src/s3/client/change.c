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

typedef struct change {
    const char *method;
    slice key;
    field query[2];
    size_t query_count;
    slice payload;

    /* What proves success, if anything does: this element of this document, or else the ETag. */
    buffer *proof;
    const char *root;
    const char *element;

    slice crc32c;
    slice mark;
    bool *refused; /* for a trial: whether the server found the checksum wrong */
    s3_windowed *windowed;
} change;

static tw_status prepare(void *context, s3_call *c, tw_error *error)
{
    const change *wanted = context;
    c->kind = CALL_CHANGE;
    c->method = wanted->method;
    c->payload = wanted->payload;
    c->crc32c = wanted->crc32c;
    c->mark = wanted->mark;
    c->trial = wanted->refused;
    c->query_count = wanted->query_count;
    memcpy(c->query, wanted->query, sizeof wanted->query);
    buffer_set(&c->key, wanted->key);
    if (wanted->windowed) {
        call_through_window(c, wanted->windowed, 0, wanted->windowed->whole.size);
    }
    return TW_OK;
}

static bool take_proof(void *context, slice path, slice text)
{
    const change *wanted = context;
    if (slice_is(path, wanted->element)) {
        buffer_set(wanted->proof, text);
    }
    return true;
}

static tw_status finish(void *context, s3_call *c, tw_status outcome, tw_error *error)
{
    const change *wanted = context;
    if (wanted->refused && c->status == 400) {
        const char *text = buffer_text(&c->document);
        *wanted->refused = strstr(text, ">BadDigest<") || strstr(text, "ChecksumMismatch<");
    }
    /* AWS answers 204 for a key that is not there, and Google Cloud Storage 404. */
    if (outcome == TW_NOT_FOUND && strcmp(wanted->method, "DELETE") == 0 &&
        strstr(buffer_text(&c->document), ">NoSuchKey<")) {
        return TW_OK;
    }
    if (outcome != TW_OK || !wanted->proof) {
        return outcome;
    }
    if (!wanted->root) {
        buffer_set(wanted->proof, buffer_slice(&c->reply_etag));
    } else if (!xml_parse(call_document(c), wanted->root, take_proof, context)) {
        buffer_clear(wanted->proof);
    }
    return wanted->proof->size > 0
               ? TW_OK
               : fail(error, TW_IO, "the server does not confirm the write; check the endpoint");
}

static tw_status send_change(s3_session *s, change c, tw_error *error)
{
    guest g = c.windowed ? c.windowed->guest : (guest){0};
    return session_run(s, &(s3_work){1, prepare, finish, &c, g}, error);
}

static tw_status send_bytes(s3_session *s, change c, s3_bytes bytes, tw_error *error)
{
    buffer etag = {0};
    buffer text = {0};
    if (bytes.by_crc) {
        checksum sum = checksum_of_crc(CHECKSUM_CRC32C, bytes.crc);
        base64_encode(&text, checksum_bytes(&sum));
    }
    c.payload = bytes.data;
    c.crc32c = buffer_slice(&text);
    c.windowed = bytes.windowed;
    c.proof = c.proof ? c.proof : &etag;
    tw_status status = text.failed ? fail_memory(error) : send_change(s, c, error);
    buffer_free(&etag);
    buffer_free(&text);
    return status;
}

tw_status s3_put(s3_session *s, slice key, s3_bytes bytes, tw_error *error)
{
    return send_bytes(s, (change){"PUT", key}, bytes, error);
}

bool s3_checks_crc(s3_session *s, slice key)
{
    bool refused = false;
    change c = {"PUT", key, .payload = SLICE("?"), .crc32c = SLICE("AAAAAQ=="),
                .refused = &refused};
    if (send_change(s, c, &(tw_error){0}) == TW_OK) {
        s3_delete(s, key, &(tw_error){0});
    }
    return refused;
}

tw_status s3_delete(s3_session *s, slice key, tw_error *error)
{
    return send_change(s, (change){"DELETE", key}, error);
}

tw_status upload_begin(s3_session *s, s3_upload *u, tw_error *error)
{
    uint8_t nonce[sizeof u->mark / 2];
    if (getrandom(nonce, sizeof nonce, 0) != sizeof nonce) {
        return fail_errno(error, errno, "cannot get random bytes");
    }
    hex_encode(nonce, sizeof nonce, u->mark);
    u->etags = calloc(u->part_count, sizeof *u->etags);
    change c = {"POST",
                u->key,
                {{SLICE("uploads"), SLICE("")}},
                1,
                .proof = &u->id,
                .root = "InitiateMultipartUploadResult",
                .element = "UploadId",
                .mark = {u->mark, sizeof u->mark}};
    return u->etags ? send_change(s, c, error) : fail_memory(error);
}

static field id_of(const s3_upload *u)
{
    return (field){SLICE("uploadId"), buffer_slice(&u->id)};
}

tw_status upload_part(s3_session *s, s3_upload *u, size_t part, s3_bytes bytes, tw_error *error)
{
    char number[24];
    snprintf(number, sizeof number, "%zu", part + 1);
    change c = {"PUT",
                u->key,
                {{SLICE("partNumber"), slice_of(number)}, id_of(u)},
                2,
                .proof = &u->etags[part]};
    return send_bytes(s, c, bytes, error);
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

static tw_status prepare_look(void *context, s3_call *c, tw_error *error)
{
    c->kind = CALL_PROBE;
    buffer_set(&c->key, ((const s3_upload *)context)->key);
    return TW_OK;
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
    change c = {"POST",
                u->key,
                {id_of(u)},
                1,
                buffer_slice(&document),
                &etag,
                "CompleteMultipartUploadResult",
                "ETag"};
    tw_status status = document.failed ? fail_memory(error) : send_change(s, c, error);
    buffer_free(&document);
    buffer_free(&etag);
    /* An attempt whose reply was lost may have completed it, so that the next found no upload. */
    if (status != TW_CHANGED) {
        return status;
    }
    tw_error cause;
    tw_status found = session_run(s, &(s3_work){1, prepare_look, match_upload, u}, &cause);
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
        send_change(s, (change){"DELETE", u->key, {id_of(u)}, 1}, NULL);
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
