/* Terms
 *
 *     problem   damage that has cost an object, and makes the check fail
 *     note      damage that costs nothing for now, or something that a repair could do
 *
 * A check has three stages.
 *
 * 1. The catalog: SQLite's own check, and the checksum of every row. A damaged replica is thrown
 *    away and made again. A repair rebuilds a store's only catalog from the segments (salvage.h).
 * 2. The objects: with all segments pinned, several threads read each page of rows. A repair then
 *    moves the page's damaged objects into the quarantine, and those that are sound again out of
 * it. It deletes nothing, since a failed read may only mean that a drive is away.
 * 3. The segments' own directories, which the next rebuild would need. */
#include "store/maintenance/check.h"

#include "base/io.h"
#include "base/threads.h"
#include "store/locks.h"
#include "store/maintenance/history.h"
#include "store/maintenance/quarantine.h"
#include "store/maintenance/salvage.h"
#include "store/open.h"
#include "store/read/list.h"
#include "store/read/reader.h"
#include "store/segments.h"

#define CHECK_THREADS 8

typedef struct checker {
    tw_store *store;
    task *task;
    check_result *result;
    check_mode mode;
    reader readers[CHECK_THREADS];
    const page *page;
    size_t run;     /* objects that a thread takes at a time, so that its reads follow each other */
    buffer to_move; /* for each of the page's objects: into the quarantine, or out of it? */
    uint64_t moved_in;
    uint64_t moved_out;
} checker;

static tw_status count_bytes(void *context, slice bytes, tw_error *error)
{
    task *t = context;
    t->bytes += bytes.size;
    return task_check(t, error);
}

static tw_status read_object(checker *job, reader *r, url name, const object *o, tw_error *error)
{
    slice extents = o->extents;
    for (extent e; extent_next(&extents, &e);) {
        TRY(reader_read(r, &e, count_bytes, job->task, error));
        if (r->table_damaged) {
            error_set(error, TW_OK, URL_FORMAT ": its block checksums are damaged, its bytes sound",
                      URL_ARG(name));
            task_note(job->task, error);
        }
    }
    return TW_OK;
}

/* Whether a read's failure concerns that object, so that the check can go on to the next. */
static bool is_objects_own(const checker *job, tw_status status)
{
    return status == TW_CORRUPT ||
           ((status == TW_IO || status == TW_DENIED) && !store_is_remote(job->store));
}

static tw_status check_quarantined(checker *job, reader *r, size_t index, tw_error *error)
{
    const object *row = &job->page->objects[index];
    quarantined q;
    TRY(quarantine_decode(row, &q, error));
    tw_status status = read_object(job, r, q.name, row, error);
    job->to_move.data[index] = (char)(status == TW_OK);
    if (is_objects_own(job, status)) {
        error_prefix(error, URL_FORMAT " is in quarantine", URL_ARG(q.name));
        task_note(job->task, error);
        return TW_OK;
    }
    if (status == TW_OK && job->mode == CHECK_ONLY) {
        error_set(error, TW_OK, URL_FORMAT " is in quarantine, and its bytes are back",
                  URL_ARG(q.name));
        task_note(job->task, error);
    }
    return status;
}

static tw_status check_object(checker *job, reader *r, size_t index, tw_error *error)
{
    const object *o = &job->page->objects[index];
    url name = {job->page->bucket, o->key};
    if (quarantine_is_row(name) && slice_starts_with(o->key, slice_of(QUARANTINE_OBJECTS))) {
        return check_quarantined(job, r, index, error);
    }
    tw_status status = read_object(job, r, name, o, error);
    bool is_current = area_of_name(name.bucket) == AREA_CURRENT;
    job->task->objects += is_current && !slice_is(name.bucket, SYSTEM_BUCKET);
    /* A read that has failed says nothing about the bytes, so that object stays. So does a past row
     * or a version: without it, a snapshot would lack a sample and not say so. */
    job->to_move.data[index] = (char)(status == TW_CORRUPT && is_current);
    if (is_objects_own(job, status)) {
        history_name_row(error, name);
        task_problem(job->task, error);
        return TW_OK;
    }
    return status;
}

static tw_status check_run(void *context, unsigned worker, size_t item, tw_error *error)
{
    checker *job = context;
    for (size_t i = item * job->run; i < MIN(job->page->count, (item + 1) * job->run); i++) {
        TRY(check_object(job, &job->readers[worker], i, error));
    }
    return task_check(job->task, error);
}

static tw_status move_objects(void *context, catalog *c, tw_error *error)
{
    checker *job = context;
    job->moved_in = job->moved_out = 0;
    for (size_t i = 0; i < job->page->count; i++) {
        const object *o = &job->page->objects[i];
        url name = {job->page->bucket, o->key};
        bool moved = false;
        if (job->to_move.data[i] && quarantine_is_row(name)) {
            TRY(quarantine_restore(c, o, &moved, error));
            job->moved_out += moved;
        } else if (job->to_move.data[i]) {
            TRY(quarantine_add(c, name, o, &moved, error));
            job->moved_in += moved;
        }
    }
    return TW_OK;
}

/* That every segment is lost is less likely than that their drive is not mounted. */
static tw_status require_segments(const checker *job, tw_error *error)
{
    tw_store *store = job->store;
    bool any = false;
    tw_status status = store->backend->segments->find_any(store, &any, error);
    if (status == TW_OK && !any && job->mode != CHECK_DISCARD) {
        return fail(error, TW_IO,
                    "%s/" SEGMENTS_NAME " has no segments at all, so nothing was repaired. Is its "
                    "drive mounted? If they are lost for good, run `tensorwell check --discard`",
                    store->name);
    }
    return status;
}

static tw_status check_page(void *context, page *p, tw_error *error)
{
    checker *job = context;
    job->page = p;
    job->run = divide_up(p->count, (size_t)4 * CHECK_THREADS);
    buffer_clear(&job->to_move);
    if (!buffer_extend(&job->to_move, p->count)) {
        return fail_memory(error);
    }
    TRY(parallel_for(divide_up(p->count, job->run), CHECK_THREADS, check_run, job, error));
    if (job->mode == CHECK_ONLY || !memchr(job->to_move.data, 1, p->count)) {
        return TW_OK;
    }
    if (job->result->removed == 0) {
        TRY(require_segments(job, error));
    }
    TRY(store_change(job->store, move_objects, job, error));
    job->result->removed += job->moved_in;
    job->result->restored += job->moved_out;
    return TW_OK;
}

/* Damage here costs nothing while the catalog stands, and a power cut in the middle of a commit
 * looks the same, so it is a note. */
static tw_status check_descriptions(checker *job, tw_error *error)
{
    buffer ids = {0};
    tw_status status = store_segment_files(job->store, &ids, error);
    for (size_t i = 0; status == TW_OK && i < BUFFER_COUNT(ids, uint32_t); i++) {
        uint32_t id = BUFFER_ITEMS(ids, uint32_t)[i];
        tw_error cause;
        if (!lock_is_held(job->store->locks_fd, LOCK_WRITING(id)) &&
            segment_walk(job->store, id, NULL, NULL, &cause) != TW_OK) {
            task_note(job->task, &cause);
        }
        status = task_check(job->task, error);
    }
    buffer_free(&ids);
    return status;
}

static tw_status ignore_page(void *context, page *p, tw_error *error)
{
    return task_check(context, error);
}

static tw_status check_catalog(checker *job, tw_error *error)
{
    TRY(job->store->backend->open_catalog(job->store, false, error));
    TRY(store_check_catalog(job->store, job->task, error));
    return list_all_pages(job->store, ignore_page, job->task, error);
}

static tw_status note_unknown_segments(checker *job, tw_error *error)
{
    size_t count = 0;
    TRY(salvage_count_unknown(job->store, &count, error));
    if (count > 0) {
        tw_error note;
        error_set(&note, TW_OK,
                  "the catalog does not know %zu of the segments; `tensorwell check --repair` "
                  "brings their objects back",
                  count);
        task_note(job->task, &note);
    }
    return TW_OK;
}

static tw_status check_only_catalog(checker *job, tw_error *error)
{
    tw_status status = check_catalog(job, error);
    if (job->mode == CHECK_ONLY) {
        return status == TW_OK ? note_unknown_segments(job, error) : status;
    }
    if (status != TW_CORRUPT) {
        TRY(status);
        return salvage_adopt(job->store, job->task, &job->result->restored, error);
    }
    TRY(require_segments(job, error));
    TRY(salvage_rebuild(job->store, job->task, error));
    job->result->rebuilt = true;
    return TW_OK;
}

/* It is the bytes in S3 that count, so the cache is emptied. A damaged catalog is thrown away, and
 * then read again. */
static tw_status check_replica(checker *job, tw_error *error)
{
    tw_status status = check_catalog(job, error);
    job->store->backend->segments->trim(job->store, 0);
    return status == TW_CORRUPT ? check_catalog(job, error) : status;
}

static tw_status count_page(void *context, page *p, tw_error *error)
{
    *(uint64_t *)context += p->count;
    return TW_OK;
}

static tw_status check(checker *job, int *pin_fd, tw_error *error)
{
    tw_store *store = job->store;
    TRY((store->backend->replicated ? check_replica : check_only_catalog)(job, error));
    if (job->mode != CHECK_ONLY) {
        TRY(quarantine_drop_obsolete(store, error));
    }
    TRY(store_pin(store, pin_fd, error));
    TRY(list_all_pages(store, check_page, job, error));
    if (job->mode == CHECK_DISCARD) {
        TRY(quarantine_drop_all(store, error));
    }
    TRY(quarantine_list(store, QUARANTINE_OBJECTS, count_page, &job->result->quarantined, error));
    return job->result->rebuilt || store_is_remote(store) ? TW_OK : check_descriptions(job, error);
}

tw_status store_check(const char *folder, check_mode mode, task *t, check_result *result,
                      tw_error *error)
{
    *result = (check_result){0};
    checker job = {.task = t, .result = result, .mode = mode};
    TRY(store_open_folder(folder, &(tw_store_options){.write = mode != CHECK_ONLY}, &job.store,
                          error));
    for (size_t i = 0; i < CHECK_THREADS; i++) {
        job.readers[i].store = job.store;
    }
    int pin_fd = -1;
    tw_status status = check(&job, &pin_fd, error);
    for (size_t i = 0; i < CHECK_THREADS; i++) {
        reader_close(&job.readers[i]);
    }
    io_close(&pin_fd);
    buffer_free(&job.to_move);
    tw_store_close(job.store);
    return status;
}
