#include "store/shared/prefix.h"

#include "base/clock.h"
#include "base/crc32c.h"
#include "base/text.h"
#include "s3/client/change.h"
#include "store/shared/lease.h"
#include "store/shared/shared.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define CONNECTIONS 16
#define IDLE_MAX 32
#define ATTEMPTS_MAX 8 /* about 5 s of pauses, so that the cause is known before the deadline */
#define PATIENCE_TIMEOUTS 4
#define SLOWEST_BYTES_PER_TIMEOUT (5 * MIB)
#define OBJECT_MAX_BYTES (2 * GIB)
#define ONE_PUT_MAX_BYTES (256 * MIB)
#define BY_CRC_MIN_BYTES (4 * MIB)
#define PROBE_NONCE_BYTES 16

typedef struct line {
    const s3_client *client;
    s3_session *session;
    int64_t allowed_ns;
    int64_t deadline_ns;
} line;

tw_status prefix_open(s3_prefix *b, const char *address, tw_error *error)
{
    slice key;
    pthread_mutex_init(&b->mutex, NULL);
    TRY(s3_open(address, &b->client, &key, error));
    while (slice_ends_with(key, slice_of("/"))) {
        key.size--;
    }
    if (!b->client->bucket[0] || strlen(address) >= sizeof b->address - PREFIX_NAME_BYTES) {
        return fail(error, TW_INVALID,
                    "expected a store like s3://bucket/prefix, of up to %zu bytes",
                    sizeof b->address - PREFIX_NAME_BYTES - 1);
    }
    TRY(key_check(key, error));
    snprintf(b->prefix, sizeof b->prefix, "%.*s%s", SLICE_ARG(key), key.size ? "/" : "");
    snprintf(b->address, sizeof b->address, "s3://%s%s%.*s", b->client->bucket, key.size ? "/" : "",
             SLICE_ARG(key));
    b->client->attempts = MIN(b->client->attempts, ATTEMPTS_MAX);
    b->client->notes_dates = true;
    b->now_s = time(NULL);
    return TW_OK;
}

static void close_line(line *l)
{
    session_close(l->session);
    free(l);
}

void prefix_close(s3_prefix *b)
{
    for (size_t i = 0; i < BUFFER_COUNT(b->idle, line *); i++) {
        close_line(BUFFER_ITEMS(b->idle, line *)[i]);
    }
    buffer_free(&b->idle);
    s3_close(b->client);
}

tw_status prefix_after_fork(s3_prefix *b, tw_error *error)
{
    /* The connections are the parent's, and closing them would end its TLS sessions. */
    pthread_mutex_init(&b->mutex, NULL);
    b->idle = (buffer){0};
    return TW_OK;
}

int64_t prefix_patience_ns(const s3_prefix *b)
{
    return PATIENCE_TIMEOUTS * b->client->stall_ns;
}

static bool is_late(void *context)
{
    const line *l = context;
    return monotonic_ns() > l->deadline_ns + (s3_waits_out(l->client) ? l->client->outage_ns : 0);
}

static void allow(const s3_prefix *b, line *l, uint64_t bytes)
{
    l->allowed_ns =
        prefix_patience_ns(b) + (int64_t)(bytes / SLOWEST_BYTES_PER_TIMEOUT) * b->client->stall_ns;
    l->deadline_ns = monotonic_ns() + l->allowed_ns;
}

static tw_status borrow(s3_prefix *b, uint64_t bytes, line **borrowed, tw_error *error)
{
    line *l = NULL;
    pthread_mutex_lock(&b->mutex);
    if (b->idle.size > 0) {
        b->idle.size -= sizeof(line *);
        l = BUFFER_ITEMS(b->idle, line *)[BUFFER_COUNT(b->idle, line *)];
    }
    pthread_mutex_unlock(&b->mutex);
    if (!l) {
        l = calloc(1, sizeof *l);
        tw_status status =
            l ? session_open(b->client, CONNECTIONS, (interrupter){is_late, l}, &l->session, error)
              : fail_memory(error);
        if (status != TW_OK) {
            free(l);
            return status;
        }
        l->client = b->client;
    }
    allow(b, l, bytes);
    *borrowed = l;
    return TW_OK;
}

/* Passes the status on, with the engine's address in the message. */
static tw_status give_back(s3_prefix *b, line *l, const char *name, tw_status status,
                           tw_error *error)
{
    if (status == TW_CANCELLED && is_late(l)) {
        status = fail(error, TW_IO,
                      "the engine has not answered within %.3g s; check it, or raise "
                      "TENSORWELL_S3_TIMEOUT",
                      (double)(l->allowed_ns + monotonic_ns() - l->deadline_ns) / NS_PER_S);
    }
    /* To the store's callers, TW_NOT_FOUND means that one of its own buckets is missing. */
    if (status == TW_NOT_FOUND) {
        status = TW_IO;
        if (error) {
            error->status = status;
        }
    }
    if (status != TW_OK) {
        error_prefix(error, "%s/%s", b->address, name);
    }
    pthread_mutex_lock(&b->mutex);
    bool kept =
        BUFFER_COUNT(b->idle, line *) < IDLE_MAX && buffer_reserve(&b->idle, sizeof(line *));
    if (kept) {
        buffer_append(&b->idle, (void *)&l, sizeof(line *));
    }
    pthread_mutex_unlock(&b->mutex);
    if (!kept) {
        close_line(l);
    }
    return status;
}

static slice key_of(const s3_prefix *b, const char *name,
                    char key[KEY_MAX_BYTES + PREFIX_NAME_BYTES])
{
    snprintf(key, KEY_MAX_BYTES + PREFIX_NAME_BYTES, "%s%s", b->prefix, name);
    return slice_of(key);
}

static int64_t note_date(s3_prefix *b, const s3_call *c)
{
    b->now_s = c->date_s ? c->date_s : time(NULL);
    return c->date_s;
}

typedef struct getting {
    s3_prefix *s3;
    line *line;
    prefix_read *reads;
    const char *failed;
} getting;

static tw_status prepare_get(void *context, s3_call *c, tw_error *error)
{
    const getting *g = context;
    const prefix_read *r = &g->reads[c->number];
    buffer_printf(&c->key, "%s%s", g->s3->prefix, r->name);
    c->document_max = OBJECT_MAX_BYTES;
    if (r->size > 0) {
        snprintf(c->header, sizeof c->header, "Range: bytes=%" PRIu64 "-%" PRIu64, r->first,
                 r->first + r->size - 1);
    }
    return TW_OK;
}

static tw_status finish_get(void *context, s3_call *c, tw_status outcome, tw_error *error)
{
    getting *g = context;
    prefix_read *r = &g->reads[c->number];
    g->failed = r->name;
    r->date_s = note_date(g->s3, c);
    r->found = outcome == TW_OK || c->status == 416;
    buffer_clear(&r->data);
    if (outcome != TW_OK) {
        bool absent = outcome == TW_NOT_FOUND && strstr(buffer_text(&c->document), "NoSuchKey");
        return absent || r->found ? TW_OK : outcome;
    }
    if (r->size > 0 && (c->range_first != r->first || c->document.size > r->size)) {
        return fail(error, TW_IO, "the engine does not send the range that it is asked for");
    }
    buffer_free(&r->data);
    r->data = c->document;
    c->document = (buffer){0};
    return TW_OK;
}

tw_status prefix_get(s3_prefix *b, prefix_read *reads, size_t count, tw_error *error)
{
    getting g = {b, .reads = reads, .failed = reads->name};
    uint64_t bytes = 0;
    for (size_t i = 0; i < count; i++) {
        bytes += reads[i].size;
    }
    TRY(borrow(b, bytes, &g.line, error));
    tw_status status =
        session_run(g.line->session, &(s3_work){count, prepare_get, finish_get, &g}, error);
    return give_back(b, g.line, g.failed, status, error);
}

#define fail_taken(error) fail(error, TW_CHANGED, "another node has taken this name")

typedef struct creating {
    s3_prefix *s3;
    const char *name;
    slice data;
    bool impatient;
    int64_t date_s;
} creating;

static tw_status prepare_create(void *context, s3_call *c, tw_error *error)
{
    const creating *wanted = context;
    c->kind = CALL_CHANGE;
    c->method = "PUT";
    c->payload = wanted->data;
    buffer_printf(&c->key, "%s%s", wanted->s3->prefix, wanted->name);
    c->only_new = true;
    c->impatient = wanted->impatient;
    return TW_OK;
}

static tw_status finish_create(void *context, s3_call *c, tw_status outcome, tw_error *error)
{
    creating *wanted = context;
    wanted->date_s = note_date(wanted->s3, c);
    /* AWS answers 409 while a rival's request is still under way. */
    if (c->status == 412 || c->status == 409) {
        return fail_taken(error);
    }
    if (c->status == 429 && wanted->impatient) {
        return fail(error, TW_TIMEOUT, "the engine limits the writes to this name");
    }
    if (c->status == 501) {
        return fail(error, TW_UNSUPPORTED, "the engine does not implement `If-None-Match: *`");
    }
    return outcome == TW_OK && c->reply_etag.size == 0
               ? fail(error, TW_IO, "the engine does not confirm the write; check the endpoint")
               : outcome;
}

static tw_status send_create(creating *wanted, tw_error *error)
{
    line *l = NULL;
    TRY(borrow(wanted->s3, wanted->data.size, &l, error));
    tw_status status =
        session_run(l->session, &(s3_work){1, prepare_create, finish_create, wanted}, error);
    return give_back(wanted->s3, l, wanted->name, status, error);
}

/* Where a key takes one write a second, all but the winner of a race get a 429. A look tells them
 * at once, whereas their retries would be let in one a second. */
tw_status prefix_create(s3_prefix *b, const char *name, slice data, int64_t *date_s,
                        tw_error *error)
{
    creating wanted = {b, name, data, .impatient = true};
    tw_status status = send_create(&wanted, error);
    if (status == TW_TIMEOUT) {
        prefix_read r = {.size = 1};
        snprintf(r.name, sizeof r.name, "%s", name);
        status = prefix_get(b, &r, 1, error);
        buffer_free(&r.data);
        wanted.impatient = false;
        if (status == TW_OK) {
            status = r.found ? fail_taken(error) : send_create(&wanted, error);
        }
    }
    *date_s = wanted.date_s;
    return status;
}

tw_status prefix_try_condition(s3_prefix *b, const char *name, slice data, bool impatient,
                               tw_error *error)
{
    return send_create(&(creating){b, name, data, impatient}, error);
}

tw_status prefix_name_probe(const char *ending, char name[PREFIX_NAME_BYTES], tw_error *error)
{
    uint8_t nonce[PROBE_NONCE_BYTES];
    char digits[2 * sizeof nonce];
    TRY(shared_random(nonce, sizeof nonce, error));
    hex_encode(nonce, sizeof nonce, digits);
    snprintf(name, PREFIX_NAME_BYTES, LEASE_FOLDER "%.*s/%s", (int)sizeof digits, digits, ending);
    return TW_OK;
}

bool prefix_is_probe(const char *name)
{
    return slice_starts_with(slice_of(name), slice_of(LEASE_FOLDER)) &&
           strchr(name + strlen(LEASE_FOLDER), '/');
}

static tw_status put_in_parts(s3_session *s, slice key, slice data, tw_error *error)
{
    s3_upload u = {key, data.size, divide_up(data.size, ONE_PUT_MAX_BYTES)};
    tw_status status = upload_begin(s, &u, error);
    for (size_t i = 0; status == TW_OK && i < u.part_count; i++) {
        slice part = slice_from(data, i * ONE_PUT_MAX_BYTES);
        part.size = MIN(part.size, ONE_PUT_MAX_BYTES);
        status = upload_part(s, &u, i, (s3_bytes){part}, error);
    }
    return upload_end(s, &u, status, error);
}

tw_status prefix_put(s3_prefix *b, const char *name, slice data, tw_error *error)
{
    line *l = NULL;
    char key[KEY_MAX_BYTES + PREFIX_NAME_BYTES];
    TRY(borrow(b, data.size, &l, error));
    bool large = data.size >= BY_CRC_MIN_BYTES;
    if (large && b->checks_crc == 0) {
        char probe[PREFIX_NAME_BYTES];
        bool checks = prefix_name_probe("probe", probe, NULL) == TW_OK &&
                      s3_checks_crc(l->session, key_of(b, probe, key));
        b->checks_crc = checks ? 1 : -1;
    }
    slice whole_key = key_of(b, name, key);
    s3_bytes bytes = {data, large && b->checks_crc > 0 && data.size <= ONE_PUT_MAX_BYTES};
    bytes.crc = bytes.by_crc ? crc32c(data.data, data.size) : 0;
    tw_status status = data.size > ONE_PUT_MAX_BYTES
                           ? put_in_parts(l->session, whole_key, data, error)
                           : s3_put(l->session, whole_key, bytes, error);
    return give_back(b, l, name, status, error);
}

tw_status prefix_delete(s3_prefix *b, const char *name, tw_error *error)
{
    line *l = NULL;
    char key[KEY_MAX_BYTES + PREFIX_NAME_BYTES];
    TRY(borrow(b, 0, &l, error));
    tw_status status = s3_delete(l->session, key_of(b, name, key), error);
    return give_back(b, l, name, status, error);
}

typedef struct listing {
    s3_prefix *s3;
    line *line;
    size_t left;
    buffer *found;
} listing;

static tw_status note_object(void *context, const s3_object *o, bool is_folder, tw_error *error)
{
    listing *l = context;
    size_t prefix_size = strlen(l->s3->prefix);
    allow(l->s3, l->line, 0);
    /* Consoles make such markers for folders. */
    if (o->key.size <= prefix_size || slice_ends_with(o->key, slice_of("/"))) {
        return TW_OK;
    }
    prefix_object entry = {.size = o->size, .modified_s = o->modified_s};
    snprintf(entry.name, sizeof entry.name, "%.*s", SLICE_ARG(slice_from(o->key, prefix_size)));
    buffer_append(l->found, &entry, sizeof entry);
    return l->found->failed ? fail_memory(error) : --l->left == 0 ? TW_CANCELLED : TW_OK;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(a, b);
}

tw_status prefix_list(s3_prefix *b, const char *folder, size_t limit, buffer *found,
                      tw_error *error)
{
    listing l = {b, .left = limit ? limit : SIZE_MAX, .found = found};
    char key[KEY_MAX_BYTES + PREFIX_NAME_BYTES];
    TRY(borrow(b, 0, &l.line, error));
    tw_status status =
        s3_list(l.line->session, key_of(b, folder, key), false, note_object, &l, error);
    if (found->size > 0) {
        qsort(found->data, BUFFER_COUNT(*found, prefix_object), sizeof(prefix_object),
              compare_names);
    }
    return give_back(b, l.line, folder, l.left == 0 ? TW_OK : status, error);
}
