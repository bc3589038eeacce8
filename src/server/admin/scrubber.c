/* A *pass* goes through every row, in the order of list_all_pages. Where it stands is noted in a
 * file of the store's folder now and then, so that a server that restarts often still finishes
 * passes. The file is only a hint: without it, a new pass starts. */
#include "server/admin/scrubber.h"

#include "base/clock.h"
#include "base/io.h"
#include "server/http/service.h"
#include "store/catalog/quarantine.h"
#include "store/maintenance/history.h"
#include "store/permissions.h"
#include "store/read/list.h"
#include "store/read/reader.h"

#define NOTE_NAME "scrubbed-v1"
#define PASS_EVERY_S (7 * 86400)
#define POLL_NS (50 * NS_PER_MS)
#define RETRY_NS (600 * NS_PER_S)
#define NOTE_EVERY_NS (10 * NS_PER_S)
/* Unless a rate is given, a local store is scrubbed gently, and not while the server warms up. */
#define DEFAULT_RATE (8 * MIB)
#define DEFAULT_DELAY_NS (600 * NS_PER_S)
/* A row counts as at least one page of the disk. */
#define ROW_COST_BYTES (4 * KIB)
#define REPORTS_PER_PASS 100

typedef struct scrub_note {
    int64_t finished_s;    /* when the last pass ended, or 0 */
    uint64_t last_damaged; /* the rows that it found damaged */
    uint64_t rows;         /* that the pass under way has done */
    uint64_t damaged;
} scrub_note;

typedef struct scrubber {
    service *service;
    uint64_t rate;
    scrub_note note;
    int64_t noted_ns;
    uint64_t to_skip;
    int64_t paid_until_ns;
    reader reader;
} scrubber;

static void publish(const scrubber *s)
{
    s->service->totals.damaged_objects = MAX(s->note.damaged, s->note.last_damaged);
    s->service->totals.scrub_finished_s = (uint64_t)s->note.finished_s;
}

static void save_note(scrubber *s)
{
    const tw_store *store = s->service->store;
    int fd = -1;
    if (io_open(store->folder_fd, NOTE_NAME, O_WRONLY | O_CREAT | O_NOFOLLOW, &fd) == 0) {
        io_write(fd, &s->note, sizeof s->note, 0);
        store_grant_group(store, NOTE_NAME);
    }
    io_close(&fd);
    s->noted_ns = monotonic_ns();
}

static void load_note(scrubber *s)
{
    int fd = -1;
    if (io_open(s->service->store->folder_fd, NOTE_NAME, O_RDONLY, &fd) != 0 ||
        io_read_all(fd, &s->note, sizeof s->note, 0) != 0) {
        s->note = (scrub_note){0};
    }
    io_close(&fd);
    publish(s);
}

static tw_status wait_until(const scrubber *s, int64_t until_ns, tw_error *error)
{
    for (int64_t left_ns; (left_ns = until_ns - monotonic_ns()) > 0;) {
        TRY(task_check(&s->service->compaction, error));
        sleep_ns(MIN(left_ns, POLL_NS));
    }
    return task_check(&s->service->compaction, error);
}

/* It sleeps only once it is a whole poll ahead, and time that it could not use is not made up. */
static tw_status pay(scrubber *s, uint64_t bytes, tw_error *error)
{
    s->paid_until_ns = MAX(s->paid_until_ns, monotonic_ns() - POLL_NS) +
                       (int64_t)((double)bytes / (double)s->rate * NS_PER_S);
    bool is_ahead = s->paid_until_ns > monotonic_ns() + POLL_NS;
    return wait_until(s, is_ahead ? s->paid_until_ns : 0, error);
}

static tw_status take_bytes(void *context, slice bytes, tw_error *error)
{
    scrubber *s = context;
    s->service->totals.scrubbed_bytes += bytes.size;
    return pay(s, bytes.size, error);
}

static tw_status read_row(scrubber *s, const object *o, tw_error *error)
{
    TRY(pay(s, ROW_COST_BYTES - MIN(o->size, ROW_COST_BYTES), error));
    slice extents = o->extents;
    for (extent e; extent_next(&extents, &e);) {
        TRY(reader_read(&s->reader, &e, take_bytes, s, error));
    }
    return TW_OK;
}

/* Nothing is pinned, so a failure may only mean that compaction has moved the bytes. */
static tw_status is_unchanged(tw_store *store, url name, const object *o, bool *same,
                              tw_error *error)
{
    catalog *c = NULL;
    object now;
    TRY(store_sync(store, error));
    TRY(store_begin(store, false, &c, error));
    tw_status status = catalog_find_url(c, name, &now, same, error);
    *same = status == TW_OK && *same && slice_equal(now.record, o->record);
    return store_end(store, c, status, error);
}

static tw_status scrub_row(scrubber *s, url name, const object *o, tw_error *error)
{
    tw_error cause;
    tw_status status = quarantine_is_row(name) ? TW_OK : read_row(s, o, &cause);
    if (status == TW_OK) {
        return TW_OK;
    }
    /* An outage of S3 says nothing about this object. */
    if (status == TW_CANCELLED || (status != TW_CORRUPT && store_is_remote(s->service->store))) {
        return error_copy(error, &cause);
    }
    bool damaged = false;
    TRY(is_unchanged(s->service->store, name, o, &damaged, error));
    s->note.damaged += damaged;
    publish(s);
    if (damaged && s->note.damaged <= REPORTS_PER_PASS) {
        history_name_row(&cause, name);
        error_prefix(&cause, "scrubbing");
        s->service->options.report(cause.message);
    }
    return TW_OK;
}

static tw_status scrub_page(void *context, page *p, tw_error *error)
{
    scrubber *s = context;
    size_t skipped = MIN(s->to_skip, p->count);
    s->to_skip -= skipped;
    for (const object *o = p->objects + skipped; o < p->objects + p->count; o++) {
        TRY(scrub_row(s, (url){p->bucket, o->key}, o, error));
        s->note.rows++;
        if (monotonic_ns() > s->noted_ns + NOTE_EVERY_NS) {
            save_note(s);
        }
    }
    return task_check(&s->service->compaction, error);
}

static tw_status run_pass(scrubber *s, tw_error *error)
{
    s->to_skip = s->note.rows;
    tw_status status = list_all_pages(s->service->store, scrub_page, s, error);
    reader_close(&s->reader);
    if (status == TW_OK) {
        s->note = (scrub_note){time(NULL), s->note.damaged};
        publish(s);
    }
    save_note(s);
    return status;
}

static int64_t rest_ns(const scrubber *s)
{
    int64_t since_s = time(NULL) - s->note.finished_s;
    bool is_due = s->note.rows > 0 || since_s < 0 || since_s >= PASS_EVERY_S;
    return is_due ? 0 : (PASS_EVERY_S - since_s) * NS_PER_S;
}

void *scrubber_work(void *argument)
{
    service *sv = argument;
    uint64_t given = sv->options.scrub_rate;
    bool by_default = given == SCRUB_RATE_DEFAULT;
    scrubber s = {sv, by_default ? DEFAULT_RATE : given, .reader.store = sv->store};
    if (given == 0 || (by_default && store_is_remote(sv->store))) {
        return NULL;
    }
    load_note(&s);
    /* A restart may follow a repair, so after damage the next pass does not wait for its week. */
    int64_t delay_ns = by_default ? DEFAULT_DELAY_NS : 0;
    if (by_default && s.note.last_damaged == 0) {
        delay_ns = MAX(delay_ns, rest_ns(&s));
    }
    tw_error error;
    while (wait_until(&s, monotonic_ns() + delay_ns, NULL) == TW_OK) {
        tw_status status = run_pass(&s, &error);
        delay_ns = status == TW_OK ? rest_ns(&s) : RETRY_NS;
        if (status != TW_OK && status != TW_CANCELLED) {
            error_prefix(&error, "scrubbing");
            sv->options.report(error.message);
        }
    }
    return NULL;
}
