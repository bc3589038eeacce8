/* Compaction goes copy, sync, repoint, unlink.
 *
 * It touches only segments that no writer holds. A new row points into such a segment only in place
 * of the same key's old row, or of an upload's parts, which lie in the bucket that is read first.
 * So the catalog can be read in pages, beside any other work: what seems unused is unused. A row is
 * repointed only if it is unchanged since it was read, so a put or delete meanwhile wins. Copies
 * are made in key order, which also turns scattered objects into runs that read fast.
 *
 * In a shared store, a segment is only marked dead here. collect.c deletes it later. */
#include "store/compact.h"

#include "base/io.h"
#include "store/collect.h"
#include "store/list.h"
#include "store/locks.h"
#include "store/reader.h"
#include "store/segment.h"
#include "store/shared.h"
#include "store/writer.h"

#include <errno.h>
#include <stdlib.h>

/* Segments under a 64th of the full size are merged, if there are two. */
#define SMALL_DIVISOR 64
/* One round copies up to this many full segments, which bounds the spare disk that it needs. */
#define ROUND_SEGMENTS 8
#define SHARED_ROUND_SEGMENTS 256

typedef struct candidate {
    uint32_t id;
    uint64_t file_bytes;
    uint64_t live_bytes; /* at most this much would a copy take */
    bool moving;         /* in this round */
    bool finished;
} candidate;

typedef struct compaction {
    tw_store *store;
    task *task;
    unsigned dead_percent;
    compact_result *result;
    int locks_fd;
    bool fenced;
    buffer removed; /* ids */
    buffer candidates;
    candidate *first; /* the bounds of `candidates` */
    candidate *end;
    tw_writer *writer;
    reader reader;
} compaction;

static candidate *find_candidate(const compaction *job, uint32_t id)
{
    return bsearch(&id, job->candidates.data, BUFFER_COUNT(job->candidates, candidate),
                   sizeof(candidate), segment_id_compare);
}

static tw_status add_candidate(compaction *job, uint32_t id, tw_error *error)
{
    if (lock_is_held(job->locks_fd, LOCK_WRITING(id))) {
        job->result->segments_in_use++;
        return TW_OK;
    }
    char path[SEGMENT_PATH_BYTES];
    segment_path(id, path);
    struct stat info = {0};
    if (fstatat(job->store->folder_fd, path, &info, 0) != 0 && errno != ENOENT) {
        return fail_errno(error, errno, "%s/%s", job->store->folder, path);
    }
    candidate c = {.id = id, .file_bytes = (uint64_t)info.st_size};
    buffer_append(&job->candidates, &c, sizeof c);
    return job->candidates.failed ? fail_memory(error) : TW_OK;
}

static tw_status add_local(compaction *job, catalog *c, tw_error *error)
{
    buffer ids = {0};
    tw_status status = catalog_segments(c, &ids, error);
    for (size_t i = 0; status == TW_OK && i < BUFFER_COUNT(ids, uint32_t); i++) {
        status = add_candidate(job, BUFFER_ITEMS(ids, uint32_t)[i], error);
    }
    buffer_free(&ids);
    return status;
}

/* These have no writer: each got its row in the one commit that pointed new objects at it. */
static tw_status add_placed(compaction *job, catalog *c, tw_error *error)
{
    buffer found = {0};
    tw_status status = catalog_placed(c, 0, UINT32_MAX, &found, error);
    for (size_t i = 0; i < BUFFER_COUNT(found, placed); i++) {
        const placed *row = &BUFFER_ITEMS(found, placed)[i];
        if (row->size > 0 && row->died_s == 0) {
            buffer_append(&job->candidates, &(candidate){row->id, row->size}, sizeof(candidate));
        }
    }
    buffer_free(&found);
    return job->candidates.failed ? fail_memory(error) : status;
}

static tw_status list_candidates(compaction *job, tw_error *error)
{
    if (!buffer_reserve(&job->candidates, 0)) {
        return fail_memory(error);
    }
    catalog *c = NULL;
    TRY(store_begin(job->store, false, &c, error));
    tw_status status = (job->store->shared ? add_placed : add_local)(job, c, error);
    job->first = BUFFER_ITEMS(job->candidates, candidate);
    job->end = job->first + BUFFER_COUNT(job->candidates, candidate);
    return store_end(job->store, c, status, error);
}

static tw_status measure_page(void *context, page *p, tw_error *error)
{
    compaction *job = context;
    for (const object *o = p->objects; o < p->objects + p->count; o++) {
        slice extents = o->extents;
        for (extent e; extent_next(&extents, &e);) {
            candidate *c = find_candidate(job, e.segment);
            if (c) {
                uint64_t entry = p->bucket.size + o->key.size + o->record.size + 8;
                c->live_bytes +=
                    e.size + extent_table_bytes(e.size) + extent_alignment(e.size) + entry;
            }
        }
    }
    return task_check(job->task, error);
}

static tw_status touch(void *context, catalog *c, tw_error *error)
{
    return catalog_touch(c, error);
}

/* A commit that failed, or whose process died, may lie whole at the WAL's end. Nobody sees it, but
 * a restart would, and it points into a segment that seems unused. Any commit writes over it. On a
 * full disk that fails only if it must extend the WAL, and then nothing lies there. */
static tw_status fence(compaction *job, tw_error *error)
{
    tw_status status = job->fenced ? TW_OK : store_change(job->store, touch, NULL, error);
    job->fenced =
        status == TW_OK || (status == TW_NO_SPACE && store_check_room(job->store, 0, NULL));
    return job->fenced ? TW_OK : status;
}

static tw_status unlink_segment(compaction *job, const candidate *c, tw_error *error)
{
    TRY(fence(job, error));
    char path[SEGMENT_PATH_BYTES];
    segment_path(c->id, path);
    int code = io_unlink(job->store->folder_fd, path);
    if (code != 0 && code != ENOENT) {
        return fail_errno(error, code, "cannot remove %s/%s", job->store->folder, path);
    }
    job->result->segments_removed++;
    job->result->freed_bytes += c->file_bytes;
    return TW_OK;
}

static tw_status drop_rows(void *context, catalog *c, tw_error *error)
{
    const compaction *job = context;
    const shared *sh = job->store->shared;
    /* The rows go only once the files are gone for good, so that no file is ever forgotten. */
    int code = sh ? 0 : io_sync_folder(job->store->folder_fd, SEGMENTS_NAME);
    if (code != 0) {
        return fail_errno(error, code, "cannot sync %s/" SEGMENTS_NAME, job->store->folder);
    }
    for (size_t i = 0; i < BUFFER_COUNT(job->removed, uint32_t); i++) {
        uint32_t id = BUFFER_ITEMS(job->removed, uint32_t)[i];
        TRY(sh ? catalog_bury(c, id, sh->backend.now_s, error)
               : catalog_drop_segment(c, id, error));
    }
    return TW_OK;
}

/* Measures each candidate afresh, and removes those that no row and no reader needs. */
static tw_status remove_unused(compaction *job, tw_error *error)
{
    for (candidate *c = job->first; c < job->end; c++) {
        c->live_bytes = 0;
    }
    tw_status status = list_all_pages(job->store, measure_page, job, error);
    buffer_clear(&job->removed);
    for (candidate *c = job->first; c < job->end; c++) {
        bool unused = status == TW_OK && !c->finished && c->live_bytes == 0;
        if (unused && !job->store->shared && lock_is_held(job->locks_fd, LOCK_PINNED(c->id))) {
            job->result->segments_in_use++;
        } else if (unused) {
            status = job->store->shared ? TW_OK : unlink_segment(job, c, error);
            buffer_append(&job->removed, &c->id, sizeof c->id);
        }
        c->finished |= unused || c->moving;
        c->moving = false;
    }
    TRY(status);
    /* This also reads the engine's clock. */
    TRY(job->removed.size > 0 ? store_sync(job->store, error) : TW_OK);
    return job->removed.size > 0 ? store_change(job->store, drop_rows, job, error) : TW_OK;
}

static bool is_wasteful(const compaction *job, const candidate *c)
{
    return c->file_bytes - c->file_bytes * job->dead_percent / 100 >
           c->live_bytes + SEGMENT_OVERHEAD_BYTES;
}

static bool is_small(const compaction *job, const candidate *c)
{
    return c->file_bytes < job->store->segment_bytes / SMALL_DIVISOR;
}

/* Marks the next round's segments; false if there are none. */
static bool choose_round(compaction *job)
{
    size_t worthwhile = 0;
    for (candidate *c = job->first; c < job->end; c++) {
        worthwhile += c->finished ? 0 : is_wasteful(job, c) ? 2 : is_small(job, c);
    }
    if (worthwhile < 2) {
        return false;
    }
    uint64_t bytes = 0;
    uint64_t segments = job->store->shared ? SHARED_ROUND_SEGMENTS : ROUND_SEGMENTS;
    for (candidate *c = job->first; c < job->end; c++) {
        if (!c->finished && (is_wasteful(job, c) || is_small(job, c)) &&
            bytes < segments * job->store->segment_bytes) {
            c->moving = true;
            bytes += c->live_bytes;
        }
    }
    return true;
}

static bool is_moving(const compaction *job, const extent *e)
{
    const candidate *c = find_candidate(job, e->segment);
    return c && c->moving;
}

static bool has_moving_extent(const compaction *job, const object *o)
{
    slice extents = o->extents;
    for (extent e; extent_next(&extents, &e);) {
        if (is_moving(job, &e)) {
            return true;
        }
    }
    return false;
}

static tw_status copy_bytes(void *context, slice bytes, tw_error *error)
{
    compaction *job = context;
    TRY(task_check(job->task, error));
    job->task->bytes += bytes.size;
    return writer_append(job->writer, bytes.data, bytes.size, error);
}

static tw_status move_object(compaction *job, url name, const object *o, tw_error *error)
{
    writer_begin_object(job->writer);
    slice extents = o->extents;
    for (extent e; extent_next(&extents, &e);) {
        if (!is_moving(job, &e)) {
            writer_keep_extent(job->writer, &e);
            continue;
        }
        TRY(writer_begin_extent(job->writer, e.size, error));
        TRY(reader_read(&job->reader, &e, copy_bytes, job, error));
        TRY(writer_end_extent(job->writer, error));
    }
    job->task->objects++;
    return writer_end_object(job->writer, name, &o->facts, o->record, error);
}

static tw_status move_page(void *context, page *p, tw_error *error)
{
    compaction *job = context;
    for (const object *o = p->objects; o < p->objects + p->count; o++) {
        url name = {p->bucket, o->key};
        tw_error cause;
        tw_status status = has_moving_extent(job, o) ? move_object(job, name, o, &cause) : TW_OK;
        if (status == TW_CORRUPT) {
            error_name_object(&cause, name);
            task_problem(job->task, &cause);
        } else if (status != TW_OK) {
            return error_copy(error, &cause);
        }
        TRY(writer_is_due(job->writer) ? tw_commit(job->writer, error) : TW_OK);
    }
    return task_check(job->task, error);
}

static tw_status compact(compaction *job, tw_error *error)
{
    TRY(tw_writer_open(job->store, &job->writer, error));
    TRY(locks_open(job->store->folder_fd, true, &job->locks_fd, error));
    bool alone = false;
    TRY(lock_try_exclusive(job->locks_fd, LOCK_COMPACT, &alone, error));
    if (!alone) {
        return fail(error, TW_DENIED, "%s: another compaction is running, in %s", job->store->name,
                    lock_find_holder(job->locks_fd, LOCK_COMPACT).name);
    }
    TRY(store_sync(job->store, error));
    /* A damaged catalog can hide rows, whose segments would then seem unused. */
    TRY(store_check_catalog(job->store, job->task, error));
    TRY(list_candidates(job, error));
    /* This first pass needs no free space. */
    TRY(remove_unused(job, error));
    while (job->dead_percent < COMPACT_NO_COPY_PERCENT && choose_round(job)) {
        TRY(list_all_pages(job->store, move_page, job, error));
        TRY(tw_commit(job->writer, error));
        reader_close(&job->reader);
        TRY(remove_unused(job, error));
    }
    return job->store->shared ? collect_garbage(job->store, job->task, job->result, error) : TW_OK;
}

tw_status store_compact(tw_store *store, unsigned dead_percent, task *t, compact_result *result,
                        tw_error *error)
{
    *result = (compact_result){0};
    compaction job = {.store = store,
                      .task = t,
                      .dead_percent = dead_percent,
                      .result = result,
                      .locks_fd = -1,
                      .reader = {.store = store}};
    tw_status status = compact(&job, error);
    result->freed_bytes -= MIN(result->freed_bytes, (uint64_t)t->bytes);
    reader_close(&job.reader);
    tw_writer_close(job.writer);
    io_close(&job.locks_fd);
    buffer_free(&job.removed);
    buffer_free(&job.candidates);
    return status;
}
