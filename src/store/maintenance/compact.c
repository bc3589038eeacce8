/* Terms
 *
 *     candidate   a segment that the catalog knows, that exists, and that no writer holds
 *     unused      no row points into it
 *     wasteful    more than the allowed share of it is dead
 *     round       as many wasteful or small candidates as there is room to copy at once
 *     fence       a commit that rules out any earlier one whose outcome is still open
 *
 * Compaction checks the catalog, measures the candidates by reading every row, and removes the
 * unused ones. Then each round goes copy, sync, repoint, measure again, remove. Copies are made in
 * key order, which also turns scattered objects into runs that read fast. What no round has room
 * for is freed in place. A remote segment is only marked dead, and the back end deletes it later.
 *
 * A new row points into a candidate only in place of the same key's old row, or of an upload's
 * parts, which lie in the bucket that is read first. So the catalog can be read in pages, beside
 * any other work: what seems unused is unused. A row is repointed only if it is unchanged since it
 * was read, so a put or delete meanwhile wins.
 *
 * Copies, snapshots and versions do put an old extent into a new row, which the pages may miss.
 * Each such change raises the segment's count of shares (ledger.h), and a segment whose count has
 * risen during a measurement counts as used. Rows that share an extent each get a copy of their
 * own, so a segment is copied only if those copies together are no larger than it is.
 *
 * A repair also moves rows between buckets, so a measurement that it overlaps is
 * done again. Segments that the quarantine uses stay as they are, and so do files that the catalog
 * does not know, and rows whose file is missing: its drive may come back. */
#include "store/maintenance/compact.h"

#include "base/invariant.h"
#include "base/io.h"
#include "store/catalog/ledger.h"
#include "store/catalog/reserve.h"
#include "store/drives.h"
#include "store/locks.h"
#include "store/maintenance/drive_tidy.h"
#include "store/maintenance/history.h"
#include "store/maintenance/punch.h"
#include "store/maintenance/quarantine.h"
#include "store/read/list.h"
#include "store/read/reader.h"
#include "store/segments.h"
#include "store/write/writer.h"

#include <errno.h>
#include <stdio.h>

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
    uint64_t data_bytes; /* of all the extents that point into it */
    uint64_t shares;
    bool moving; /* in this round */
    bool quarantined;
    bool finished;
} candidate;

typedef struct compaction {
    tw_store *store;
    task *task;
    unsigned dead_percent;
    compact_result *result;
    int locks_fd;
    bool exclusive; /* no other compaction runs */
    bool measured;  /* no candidate has more live bytes than it says */
    bool fenced;
    buffer removed; /* ids */
    buffer candidates;
    candidate *first; /* the bounds of `candidates` */
    candidate *end;
    tw_writer *writer;
    reader reader;
} compaction;

/* With `only`, it leaves out the segments whose ids are not in that array. */
static tw_status list_candidates(compaction *job, const buffer *only, tw_error *error)
{
    buffer found = {0};
    tw_status status =
        store_list_segments(job->store, &found, &job->result->segments_in_use, error);
    for (size_t i = 0; i < BUFFER_COUNT(found, segment_row); i++) {
        const segment_row *row = &BUFFER_ITEMS(found, segment_row)[i];
        if (!only || SEGMENT_FIND(*only, uint32_t, row->id)) {
            buffer_append(&job->candidates, &(candidate){row->id, row->size}, sizeof(candidate));
        }
    }
    buffer_free(&found);
    if (!buffer_reserve(&job->candidates, 0) || job->candidates.failed) {
        return fail_memory(error);
    }
    job->first = BUFFER_ITEMS(job->candidates, candidate);
    job->end = job->first + BUFFER_COUNT(job->candidates, candidate);
    return status;
}

static tw_status measure_page(void *context, page *p, tw_error *error)
{
    compaction *job = context;
    for (const object *o = p->objects; o < p->objects + p->count; o++) {
        slice extents = o->extents;
        for (extent e; extent_next(&extents, &e);) {
            candidate *c = SEGMENT_FIND(job->candidates, candidate, e.segment);
            if (c) {
                c->live_bytes += extent_footprint(&e, p->bucket, o);
                c->data_bytes += e.size;
                c->quarantined |= quarantine_is_row((url){p->bucket, o->key});
            }
        }
    }
    return task_check(job->task, error);
}

static tw_status read_counts(compaction *job, catalog *c, uint64_t *moves, tw_error *error)
{
    for (candidate *s = job->first; s < job->end; s++) {
        uint64_t before = s->shares;
        if (!s->finished) {
            TRY(ledger_shares(c, s->id, &s->shares, error));
        }
        s->live_bytes += s->shares != before;
    }
    return quarantine_moves(c, moves, error);
}

static tw_status count_moves(compaction *job, uint64_t *moves, tw_error *error)
{
    catalog *c = NULL;
    TRY(store_begin(job->store, false, &c, error));
    return store_end(job->store, c, read_counts(job, c, moves, error), error);
}

static tw_status measure(compaction *job, tw_error *error)
{
    uint64_t moves_before = 0;
    uint64_t moves_after = 0;
    job->measured = false;
    while (!job->measured) {
        TRY(count_moves(job, &moves_before, error));
        for (candidate *c = job->first; c < job->end; c++) {
            /* A segment that the search missed would seem unused. */
            INVARIANT(c == job->first || c[-1].id < c->id);
            c->live_bytes = c->data_bytes = 0;
            c->quarantined = false;
        }
        TRY(list_all_pages(job->store, measure_page, job, error));
        TRY(count_moves(job, &moves_after, error));
        job->measured = moves_after == moves_before;
    }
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

static tw_status remove_segment(compaction *job, const candidate *c, tw_error *error)
{
    INVARIANT(job->exclusive && job->measured && c->live_bytes == 0 && !c->quarantined);
    if (store_is_remote(job->store)) {
        buffer_append(&job->removed, &c->id, sizeof c->id);
        return TW_OK;
    }
    if (lock_is_held(job->locks_fd, LOCK_PINNED(c->id))) {
        job->result->segments_in_use++;
        return TW_OK;
    }
    TRY(fence(job, error));
    char path[SEGMENT_PATH_BYTES];
    segment_path(c->id, path);
    int code = drives_unlink_segment(job->store->folder_fd, c->id);
    if (code != 0 && code != ENOENT) {
        return fail_errno(error, code, "cannot remove %s/%s", job->store->folder, path);
    }
    buffer_append(&job->removed, &c->id, sizeof c->id);
    job->result->segments_removed++;
    job->result->freed_bytes += c->file_bytes;
    return TW_OK;
}

static tw_status drop_rows(void *context, catalog *c, tw_error *error)
{
    const compaction *job = context;
    for (size_t i = 0; i < BUFFER_COUNT(job->removed, uint32_t); i++) {
        TRY(ledger_forget_shares(c, BUFFER_ITEMS(job->removed, uint32_t)[i], error));
    }
    return job->store->backend->segments->retire(job->store, c, buffer_slice(&job->removed), error);
}

/* Removes the candidates that no row and no reader needs, and ends the round. */
static tw_status remove_unused(compaction *job, tw_error *error)
{
    buffer_clear(&job->removed);
    for (candidate *c = job->first; c < job->end; c++) {
        if (!c->finished && c->live_bytes == 0) {
            TRY(remove_segment(job, c, error));
        }
        job->result->segments_in_quarantine += c->quarantined && !c->finished;
        c->finished |= c->live_bytes == 0 || c->moving || c->quarantined;
        c->moving = false;
    }
    if (job->removed.size == 0) {
        return TW_OK;
    }
    /* This also reads S3's clock. */
    TRY(store_sync(job->store, error));
    return store_change(job->store, drop_rows, job, error);
}

static bool is_wasteful(const compaction *job, const candidate *c)
{
    return c->file_bytes - c->file_bytes * job->dead_percent / 100 >
           c->live_bytes + SEGMENT_OVERHEAD_BYTES;
}

static bool is_small(const compaction *job, const candidate *c)
{
    return c->file_bytes < job->store->segment_bytes / SMALL_DIVISOR &&
           c->data_bytes <= c->file_bytes;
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
    if (drives_stamp(store->folder_fd) != 0) {
        free_bytes = drives_room(store->folder_fd);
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
            INVARIANT(!c->quarantined && c->live_bytes > 0);
            bytes += c->live_bytes;
            worthwhile += is_wasteful(job, c) ? 2 : 1;
        }
    }
    INVARIANT(bytes <= room);
    return worthwhile >= 2;
}

static bool is_moving(const compaction *job, const extent *e)
{
    const candidate *c = SEGMENT_FIND(job->candidates, candidate, e->segment);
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
            history_name_row(&cause, name);
            size_t used = strlen(cause.message);
            snprintf(cause.message + used, sizeof cause.message - used, "; run `tensorwell check`");
            task_problem(job->task, &cause);
        } else if (status != TW_OK) {
            return error_copy(error, &cause);
        }
        if (writer_is_due(job->writer)) {
            TRY(tw_commit(job->writer, error));
        }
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
            INVARIANT(job->exclusive && job->fenced);
            status = punch_segments(job->store, &ids, job->task, &done, &job->result->freed_bytes,
                                    error);
        }
    }
    job->result->segments_without_room = done ? 0 : BUFFER_COUNT(ids, uint32_t);
    buffer_free(&ids);
    return status;
}

static tw_status begin(compaction *job, tw_error *error)
{
    TRY(tw_writer_open(job->store, &job->writer, error));
    TRY(locks_open(job->store->folder_fd, true, &job->locks_fd, error));
    TRY(lock_try_exclusive(job->locks_fd, LOCK_COMPACT, &job->exclusive, error));
    if (!job->exclusive) {
        job->result->busy = true;
        return fail(error, TW_DENIED, "%s: another compaction is running, in %s", job->store->name,
                    lock_find_holder(job->locks_fd, LOCK_COMPACT).name);
    }
    return store_sync(job->store, error);
}

static tw_status run_rounds(compaction *job, tw_error *error)
{
    /* A damaged catalog can hide rows, whose segments would then seem unused. */
    TRY(store_check_catalog(job->store, job->task, error));
    tw_status status = quarantine_drop_obsolete(job->store, error);
    if (status == TW_OK) {
        status = history_tidy(job->store, job->task, error);
    }
    if (status != TW_OK && status != TW_NO_SPACE) {
        return status;
    }
    tw_error untidy;
    if (drives_tidy(job->store, true, &untidy) != TW_OK) {
        task_note(job->task, &untidy);
    }
    TRY(list_candidates(job, NULL, error));
    /* The first pass needs no free space. */
    for (;;) {
        TRY(measure(job, error));
        TRY(remove_unused(job, error));
        if (job->dead_percent == COMPACT_NO_COPY_PERCENT || !choose_round(job)) {
            return store_is_remote(job->store) ? TW_OK : free_in_place(job, error);
        }
        TRY(list_all_pages(job->store, move_page, job, error));
        TRY(tw_commit(job->writer, error));
        reader_close(&job->reader);
    }
}

/* Without `dead`, the segments to remove are found by reading the catalog. */
static tw_status compact(compaction *job, const buffer *dead, tw_error *error)
{
    TRY(begin(job, error));
    if (dead) {
        job->measured = true;
        TRY(list_candidates(job, dead, error));
        TRY(remove_unused(job, error));
    } else {
        TRY(run_rounds(job, error));
    }
    if (!store_is_remote(job->store)) {
        return TW_OK;
    }
    return job->store->backend->segments->collect(job->store, job->task, job->result, error);
}

static tw_status run(compaction job, const buffer *dead, tw_error *error)
{
    *job.result = (compact_result){0};
    job.locks_fd = -1;
    job.reader.store = job.store;
    tw_status status = compact(&job, dead, error);
    job.result->freed_bytes -= MIN(job.result->freed_bytes, (uint64_t)job.task->bytes);
    reader_close(&job.reader);
    tw_writer_close(job.writer);
    io_close(&job.locks_fd);
    buffer_free(&job.removed);
    buffer_free(&job.candidates);
    return status;
}

tw_status store_compact(tw_store *store, unsigned dead_percent, task *t, compact_result *result,
                        tw_error *error)
{
    return run((compaction){store, t, dead_percent, result}, NULL, error);
}

tw_status store_remove_segments(tw_store *store, const buffer *dead, task *t,
                                compact_result *result, tw_error *error)
{
    return run((compaction){store, t, COMPACT_NO_COPY_PERCENT, result}, dead, error);
}
