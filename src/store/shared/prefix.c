#include "store/shared/prefix.h"

#include "base/clock.h"
#include "base/crc32c.h"
#include "base/text.h"
#include "s3/client/change.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>

#define CONNECTIONS 16
#define IDLE_MAX 32
#define ATTEMPTS_MAX 8 /* about 5 s of pauses, so that the cause is known before the deadline */
#define PATIENCE_TIMEOUTS 4
#define SLOWEST_BYTES_PER_TIMEOUT (5 * MIB)
#define OBJECT_MAX_BYTES (2 * GIB)
#define ONE_PUT_MAX_BYTES (256 * MIB)
#define BY_CRC_MIN_BYTES (4 * MIB)

/* A session that one call at a time borrows, with that call's deadline. */
typedef struct pooled_session {
    struct pooled_session *next; /* while it is idle */
    const s3_client *client;
    s3_session *session;
    int64_t allowed_ns;
    int64_t deadline_ns;
} pooled_session;

tw_status prefix_open(s3_prefix *p, const char *address, tw_error *error)
{
    slice key;
    pthread_mutex_init(&p->mutex, NULL);
    TRY(s3_open(address, &p->client, &key, error));
    while (slice_ends_with(key, slice_of("/"))) {
        key.size--;
    }
    if (!p->client->bucket[0] || strlen(address) >= sizeof p->address - PREFIX_NAME_BYTES) {
        return fail(error, TW_INVALID,
                    "expected a store like s3://bucket/prefix, of up to %zu bytes",
                    sizeof p->address - PREFIX_NAME_BYTES - 1);
    }
    TRY(key_check(key, error));
    snprintf(p->prefix, sizeof p->prefix, "%.*s%s", SLICE_ARG(key), key.size ? "/" : "");
    snprintf(p->address, sizeof p->address, "s3://%s%s%.*s", p->client->bucket, key.size ? "/" : "",
             SLICE_ARG(key));
    p->client->attempts = MIN(p->client->attempts, ATTEMPTS_MAX);
    p->client->notes_dates = true;
    p->now_s = time(NULL);
    return TW_OK;
}

void prefix_close(s3_prefix *p)
{
    for (pooled_session *via; (via = p->idle); free(via)) {
        p->idle = via->next;
        session_close(via->session);
    }
    s3_close(p->client);
}

void prefix_after_fork(s3_prefix *p)
{
    /* The connections are the parent's, and closing them would end its TLS sessions. */
    pthread_mutex_init(&p->mutex, NULL);
    p->idle = NULL;
    p->idle_count = 0;
}

int64_t prefix_patience_ns(const s3_prefix *p)
{
    return PATIENCE_TIMEOUTS * p->client->stall_ns;
}

static bool is_late(void *context)
{
    const pooled_session *via = context;
    return monotonic_ns() >
           via->deadline_ns + (s3_waits_out(via->client) ? via->client->outage_ns : 0);
}

static void allow(const s3_prefix *p, pooled_session *via, uint64_t bytes)
{
    via->allowed_ns =
        prefix_patience_ns(p) + (int64_t)(bytes / SLOWEST_BYTES_PER_TIMEOUT) * p->client->stall_ns;
    via->deadline_ns = monotonic_ns() + via->allowed_ns;
}

static tw_status borrow(s3_prefix *p, uint64_t bytes, pooled_session **borrowed, tw_error *error)
{
    pthread_mutex_lock(&p->mutex);
    pooled_session *via = p->idle;
    if (via) {
        p->idle = via->next;
        p->idle_count--;
    }
    pthread_mutex_unlock(&p->mutex);
    if (!via) {
        via = calloc(1, sizeof *via);
        tw_status status = via ? session_open(p->client, CONNECTIONS, (interrupter){is_late, via},
                                              &via->session, error)
                               : fail_memory(error);
        if (status != TW_OK) {
            free(via);
            return status;
        }
        via->client = p->client;
    }
    allow(p, via, bytes);
    *borrowed = via;
    return TW_OK;
}

tw_status not_as_absence(tw_status status, tw_error *error)
{
    if (status != TW_NOT_FOUND) {
        return status;
    }
    if (error) {
        error->status = TW_IO;
    }
    return TW_IO;
}

/* Passes the status on, with S3's address in the message. */
static tw_status give_back(s3_prefix *p, pooled_session *via, const char *name, tw_status status,
                           tw_error *error)
{
    if (status == TW_CANCELLED && is_late(via)) {
        status = fail(error, TW_IO,
                      "the S3 back end has not answered within %.3g s; check it, or raise "
                      "TENSORWELL_S3_TIMEOUT",
                      (double)(via->allowed_ns + monotonic_ns() - via->deadline_ns) / NS_PER_S);
    }
    if (status != TW_OK) {
        error_prefix(error, "%s/%s", p->address, name);
    }
    pthread_mutex_lock(&p->mutex);
    bool kept = p->idle_count < IDLE_MAX;
    if (kept) {
        via->next = p->idle;
        p->idle = via;
        p->idle_count++;
    }
    pthread_mutex_unlock(&p->mutex);
    if (!kept) {
        session_close(via->session);
        free(via);
    }
    return not_as_absence(status, error);
}

static slice key_of(const s3_prefix *p, const char *name,
                    char key[KEY_MAX_BYTES + PREFIX_NAME_BYTES])
{
    snprintf(key, KEY_MAX_BYTES + PREFIX_NAME_BYTES, "%s%s", p->prefix, name);
    return slice_of(key);
}

static int64_t note_date(s3_prefix *p, const s3_call *c)
{
    p->now_s = c->date_s ? c->date_s : time(NULL);
    return c->date_s;
}

typedef struct get_job {
    s3_prefix *s3;
    pooled_session *via;
    prefix_read *reads;
    const char *failed;
} get_job;

static tw_status prepare_get(void *context, s3_call *c, tw_error *error)
{
    const get_job *g = context;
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
    get_job *g = context;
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
        return fail(error, TW_IO, "the S3 back end does not send the range that it is asked for");
    }
    buffer_free(&r->data);
    r->data = c->document;
    c->document = (buffer){0};
    return TW_OK;
}

tw_status prefix_get(s3_prefix *p, prefix_read *reads, size_t count, tw_error *error)
{
    get_job g = {p, .reads = reads, .failed = reads->name};
    uint64_t bytes = 0;
    for (size_t i = 0; i < count; i++) {
        bytes += reads[i].size;
    }
    TRY(borrow(p, bytes, &g.via, error));
    tw_status status =
        session_run(g.via->session, &(s3_work){count, prepare_get, finish_get, &g}, error);
    return give_back(p, g.via, g.failed, status, error);
}

#define fail_taken(error) fail(error, TW_CHANGED, "another node has taken this name")

typedef struct create_job {
    s3_prefix *s3;
    const char *name;
    slice data;
    bool impatient;
    int64_t date_s;
} create_job;

static tw_status prepare_create(void *context, s3_call *c, tw_error *error)
{
    const create_job *wanted = context;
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
    create_job *wanted = context;
    wanted->date_s = note_date(wanted->s3, c);
    /* AWS answers 409 while a rival's request is still under way. */
    if (c->status == 412 || c->status == 409) {
        return fail_taken(error);
    }
    if (c->status == 429 && wanted->impatient) {
        return fail(error, TW_TIMEOUT, "the S3 back end limits the writes to this name");
    }
    if (c->status == 501) {
        return fail(error, TW_UNSUPPORTED, "the S3 back end does not implement `If-None-Match: *`");
    }
    return outcome == TW_OK && c->reply_etag.size == 0
               ? fail(error, TW_IO,
                      "the S3 back end does not confirm the write; check the endpoint")
               : outcome;
}

static tw_status send_create(create_job *wanted, tw_error *error)
{
    pooled_session *via = NULL;
    TRY(borrow(wanted->s3, wanted->data.size, &via, error));
    tw_status status =
        session_run(via->session, &(s3_work){1, prepare_create, finish_create, wanted}, error);
    return give_back(wanted->s3, via, wanted->name, status, error);
}

/* Where a key takes one write a second, all but the winner of a race get a 429. A look tells them
 * at once, whereas their retries would be let in one a second. */
tw_status prefix_create(s3_prefix *p, const char *name, slice data, int64_t *date_s,
                        tw_error *error)
{
    create_job wanted = {p, name, data, .impatient = true};
    tw_status status = send_create(&wanted, error);
    if (status == TW_TIMEOUT) {
        prefix_read r = {.size = 1};
        snprintf(r.name, sizeof r.name, "%s", name);
        status = prefix_get(p, &r, 1, error);
        buffer_free(&r.data);
        wanted.impatient = false;
        if (status == TW_OK) {
            status = r.found ? fail_taken(error) : send_create(&wanted, error);
        }
    }
    *date_s = wanted.date_s;
    return status;
}

tw_status prefix_try_condition(s3_prefix *p, const char *name, slice data, bool impatient,
                               tw_error *error)
{
    return send_create(&(create_job){p, name, data, impatient}, error);
}

tw_status random_id(uint8_t id[ID_BYTES], tw_error *error)
{
    return getrandom(id, ID_BYTES, 0) == ID_BYTES
               ? TW_OK
               : fail(error, TW_IO, "the kernel gives no random bytes");
}

tw_status prefix_name_lease(const char *ending, char name[PREFIX_NAME_BYTES], tw_error *error)
{
    uint8_t id[ID_BYTES];
    char digits[2 * ID_BYTES + 1] = "";
    TRY(random_id(id, error));
    hex_encode(id, sizeof id, digits);
    snprintf(name, PREFIX_NAME_BYTES, LEASE_FOLDER "%s%s", digits, ending);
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

tw_status prefix_put(s3_prefix *p, const char *name, slice data, tw_error *error)
{
    pooled_session *via = NULL;
    char key[KEY_MAX_BYTES + PREFIX_NAME_BYTES];
    TRY(borrow(p, data.size, &via, error));
    bool large = data.size >= BY_CRC_MIN_BYTES;
    if (large && p->checks_crc == 0) {
        char probe[PREFIX_NAME_BYTES];
        bool checks = prefix_name_lease("/probe", probe, NULL) == TW_OK &&
                      s3_checks_crc(via->session, key_of(p, probe, key));
        p->checks_crc = checks ? 1 : -1;
    }
    slice whole_key = key_of(p, name, key);
    s3_bytes bytes = {data, large && p->checks_crc > 0 && data.size <= ONE_PUT_MAX_BYTES};
    bytes.crc = bytes.by_crc ? crc32c(data.data, data.size) : 0;
    tw_status status = data.size > ONE_PUT_MAX_BYTES
                           ? put_in_parts(via->session, whole_key, data, error)
                           : s3_put(via->session, whole_key, bytes, error);
    return give_back(p, via, name, status, error);
}

tw_status prefix_delete(s3_prefix *p, const char *name, tw_error *error)
{
    pooled_session *via = NULL;
    char key[KEY_MAX_BYTES + PREFIX_NAME_BYTES];
    TRY(borrow(p, 0, &via, error));
    tw_status status = s3_delete(via->session, key_of(p, name, key), error);
    return give_back(p, via, name, status, error);
}

typedef struct list_job {
    s3_prefix *s3;
    pooled_session *via;
    size_t left;
    buffer *found;
} list_job;

static tw_status note_object(void *context, const s3_object *o, bool is_folder, tw_error *error)
{
    list_job *job = context;
    size_t prefix_size = strlen(job->s3->prefix);
    allow(job->s3, job->via, 0);
    /* Consoles make such markers for folders. */
    if (o->key.size <= prefix_size || slice_ends_with(o->key, slice_of("/"))) {
        return TW_OK;
    }
    prefix_object entry = {.size = o->size, .modified_s = o->modified_s};
    snprintf(entry.name, sizeof entry.name, "%.*s", SLICE_ARG(slice_from(o->key, prefix_size)));
    buffer_append(job->found, &entry, sizeof entry);
    return job->found->failed ? fail_memory(error) : --job->left == 0 ? TW_CANCELLED : TW_OK;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(a, b);
}

tw_status prefix_list(s3_prefix *p, const char *folder, size_t limit, buffer *found,
                      tw_error *error)
{
    list_job job = {p, .left = limit ? limit : SIZE_MAX, .found = found};
    char key[KEY_MAX_BYTES + PREFIX_NAME_BYTES];
    TRY(borrow(p, 0, &job.via, error));
    tw_status status =
        s3_list(job.via->session, key_of(p, folder, key), false, note_object, &job, error);
    if (found->size > 0) {
        qsort(found->data, BUFFER_COUNT(*found, prefix_object), sizeof(prefix_object),
              compare_names);
    }
    return give_back(p, job.via, folder, job.left == 0 ? TW_OK : status, error);
}
