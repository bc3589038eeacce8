/* Compaction goes copy, sync, repoint, unlink.
 *
 * It touches only segments that no writer holds. A new row points into such a segment only in place
 * of the same key's old row, or of an upload's parts, which lie in the bucket that is read first.
 * So the catalog can be read in pages, beside any other work: what seems unused is unused. A row is
 * repointed only if it is unchanged since it was read, so a put or delete meanwhile wins. Copies
 * are made in key order, which also turns scattered objects into runs that read fast.
 *
 * A repair is the exception: it moves rows between buckets, so a reading that it overlaps is done
 * again. Segments that the quarantine uses stay as they are, and so do files that the catalog does
 * not know, and rows whose file is missing: its drive may come back.
 *
 * In a shared store, a segment is only marked dead here. collect.c deletes it later. */
#include "store/maintenance/compact.h"

#include "base/io.h"
#include "store/catalog/reserve.h"
#include "store/locks.h"
#include "store/maintenance/punch.h"
#include "store/maintenance/quarantine.h"
#include "store/read/list.h"
#include "store/read/reader.h"
#include "store/segments.h"
#include "store/write/writer.h"

#include <errno.h>
#include <stdlib.h>

/* Segments under a 64th of the full size are merged, if there are two. */
#define SMALL_DIVISOR 64
/* One round copies up to this many full segments, which bounds the spare disk that it needs. */
#define ROUND_SEGMENTS 8
#define SHARED_ROUND_SEGMENTS 256
/* A round leaves half of the free space, or this much, to the catalog and to other writers. */
#define ROUND_SPARE_BYTES (64 * MIB)

typedef struct candidate {
    uint32_t id;
    uint64_t file_bytes;
    uint64_t live_bytes; /* at most this much would a copy take */
    bool moving;         /* in this round */
    bool quarantined;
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

static tw_status list_candidates(compaction *job, tw_error *error)
{
    catalog *c = NULL;
    TRY(store_begin(job->store, false, &c, error));
    buffer found = {0};
    tw_status status = job->store->backend->segments->list(job->store, c, &found,
                                                           &job->result->segments_in_use, error);
    for (size_t i = 0; i < BUFFER_COUNT(found, segment_row); i++) {
        const segment_row *row = &BUFFER_ITEMS(found, segment_row)[i];
        buffer_append(&job->candidates, &(candidate){row->id, row->size}, sizeof(candidate));
    }
    buffer_free(&found);
    TRY(store_end(job->store, c, status, error));
    if (!buffer_reserve(&job->candidates, 0) || job->candidates.failed) {
        return fail_memory(error);
    }
    job->first = BUFFER_ITEMS(job->candidates, candidate);
    job->end = job->first + BUFFER_COUNT(job->candidates, candidate);
    return TW_OK;
}

static tw_status measure_page(void *context, page *p, tw_error *error)
{
    compaction *job = context;
    for (const object *o = p->objects; o < p->objects + p->count; o++) {
        slice extents = o->extents;
        for (extent e; extent_next(&extents, &e);) {
            candidate *c = find_candidate(job, e.segment);
            if (c) {
                c->live_bytes += extent_footprint(&e, p->bucket, o);
                c->quarantined |= quarantine_is_row((url){p->bucket, o->key});
            }
        }
    }
    return task_check(job->task, error);
}

static tw_status measure(compaction *job, tw_error *error)
{
    uint64_t moves_before = 0;
    uint64_t moves_after = 0;
    do {
        for (candidate *c = job->first; c < job->end; c++) {
            c->live_bytes = 0;
        }
        TRY(quarantine_moves(job->store, &moves_before, error));
        TRY(list_all_pages(job->store, measure_page, job, error));
        TRY(quarantine_moves(job->store, &moves_after, error));
    } while (moves_after != moves_before);
    return TW_OK;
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
    return job->store->backend->segments->retire(job->store, c, buffer_slice(&job->removed), error);
}

/* Measures each candidate afresh, and removes those that no row and no reader needs. */
static tw_status remove_unused(compaction *job, tw_error *error)
{
    tw_status status = measure(job, error);
    buffer_clear(&job->removed);
    for (candidate *c = job->first; c < job->end; c++) {
        bool unused = status == TW_OK && !c->finished && c->live_bytes == 0;
        if (unused && !store_is_remote(job->store) &&
            lock_is_held(job->locks_fd, LOCK_PINNED(c->id))) {
            job->result->segments_in_use++;
        } else if (unused) {
            status = store_is_remote(job->store) ? TW_OK : unlink_segment(job, c, error);
            buffer_append(&job->removed, &c->id, sizeof c->id);
        }
        job->result->segments_in_quarantine += c->quarantined && !c->finished;
        c->finished |= unused || c->moving || c->quarantined;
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

/* How many bytes a round may copy. */
static uint64_t measure_room(const tw_store *store)
{
    uint64_t free_bytes = 0;
    uint64_t total_bytes = 0;
    if (store_is_remote(store) || io_space(store->folder_fd, &free_bytes, &total_bytes) != 0 ||
        total_bytes == 0) {
        return UINT64_MAX;
    }
    if (reserve_fill(store->folder) != 0) {
        return 0;
    }
    return free_bytes - MIN(free_bytes / 2, ROUND_SPARE_BYTES);
}

/* Marks the next round's segments; false if that round would gain nothing. */
static bool choose_round(compaction *job)
{
    uint64_t room = measure_room(job->store);
    uint64_t segments = store_is_remote(job->store) ? SHARED_ROUND_SEGMENTS : ROUND_SEGMENTS;
    uint64_t bytes = 0;
    size_t worthwhile = 0;
    for (candidate *c = job->first; c < job->end; c++) {
        c->moving = !c->finished && (is_wasteful(job, c) || is_small(job, c)) &&
                    bytes < segments * job->store->segment_bytes && c->live_bytes <= room - bytes;
        if (c->moving) {
            bytes += c->live_bytes;
            worthwhile += is_wasteful(job, c) ? 2 : 1;
        }
    }
    return worthwhile >= 2;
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

/* For the wasteful segments that no round had room for. */
static tw_status free_in_place(compaction *job, tw_error *error)
{
    buffer ids = {0};
    for (candidate *c = job->first; c < job->end; c++) {
        if (!c->finished && is_wasteful(job, c)) {
            buffer_append(&ids, &c->id, sizeof c->id);
        }
    }
    bool done = false;
    tw_status status = ids.failed ? fail_memory(error) : TW_OK;
    if (status == TW_OK && ids.size > 0 && job->dead_percent == COMPACT_THOROUGH_PERCENT) {
        status = fence(job, error);
        if (status == TW_OK) {
            status = punch_segments(job->store, &ids, job->task, &done, &job->result->freed_bytes,
                                    error);
        }
    }
    job->result->segments_without_room = done ? 0 : BUFFER_COUNT(ids, uint32_t);
    buffer_free(&ids);
    return status;
}

static tw_status compact(compaction *job, tw_error *error)
{
    TRY(tw_writer_open(job->store, &job->writer, error));
    TRY(locks_open(job->store->folder_fd, true, &job->locks_fd, error));
    bool alone = false;
    TRY(lock_try_exclusive(job->locks_fd, LOCK_COMPACT, &alone, error));
    if (!alone) {
        job->result->busy = true;
        return fail(error, TW_DENIED, "%s: another compaction is running, in %s", job->store->name,
                    lock_find_holder(job->locks_fd, LOCK_COMPACT).name);
    }
    TRY(store_sync(job->store, error));
    /* A damaged catalog can hide rows, whose segments would then seem unused. */
    TRY(store_check_catalog(job->store, job->task, error));
    tw_status status = quarantine_drop_obsolete(job->store, error);
    if (status != TW_OK && status != TW_NO_SPACE) {
        return status;
    }
    TRY(list_candidates(job, error));
    /* This first pass needs no free space. */
    TRY(remove_unused(job, error));
    while (job->dead_percent < COMPACT_NO_COPY_PERCENT && choose_round(job)) {
        TRY(list_all_pages(job->store, move_page, job, error));
        TRY(tw_commit(job->writer, error));
        reader_close(&job->reader);
        TRY(remove_unused(job, error));
    }
    if (!store_is_remote(job->store)) {
        return free_in_place(job, error);
    }
    garbage_totals totals = {0};
    status = job->store->backend->segments->collect(job->store, job->task, &totals, error);
    job->result->segments_removed += totals.segments_removed;
    job->result->segments_in_use += totals.segments_in_use;
    job->result->freed_bytes += totals.freed_bytes;
    return status;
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
