/* A job is one call of engine_read: a list of ranges, which one lane moves.
 *
 * A range is a run of a file's bytes with a target and a checksum. A part is a range's share of one
 * MiB of the file. A span is a group of parts that a path fetches as one. A piece is a run of bytes
 * that the device can read, for the gather to copy and sum.
 *
 * 1. Ranges are cut into parts. Those in memory or in kept chunks become pieces at once.
 * 2. The other parts are sorted, each file gets a path, and its parts are joined into spans.
 * 3. Each span is submitted to the path, which says where it will be. Its parts become pieces.
 * 4. The lane is flushed, and the checksums are compared. A mismatch in bytes that came from a
 *    cache or the network runs the job once more. */
#include "base/crc32c.h"
#include "base/io.h"
#include "s3/cache/pieces.h"
#include "transfer/fine_sums.h"
#include "transfer/lane.h"

#include <stdlib.h>

/* A job reads this many cold chunks at most, and its other ranges one by one. So batches keep
 * coming while a large dataset moves into the page cache. */
#define CHUNK_LOADS_PER_JOB 4

/* Below this size a direct read's set-up costs more than it saves. */
#define DIRECT_FILE_MIN_BYTES (256 * KIB)

/* Looking a random block's fine sums up is a cache miss, so it starts this many ranges ahead. */
#define PREFETCH_RANGES 8

static inline void add_piece(lane *l, uint32_t index, uint32_t at, uint32_t size, uint64_t source,
                             uint64_t target)
{
    const range *r = &l->ranges[index];
    unsigned flags = (r->check != CHECK_NONE ? PIECE_SUM : 0) | (at == 0 ? PIECE_FIRST : 0);
    uint32_t after = r->size - at - size;
    piece *p = BUFFER_PUSH(&l->pieces, piece);
    if (p) {
        *p = (piece){source, target, size, after, flags, index};
    }
}

/* Cuts at the trimmed ends, and on a GPU to the size of a warp's work. */
static void cut_pieces(lane *l, uint32_t index, uint32_t at, uint32_t size, uint64_t source)
{
    const range *r = &l->ranges[index];
    uint32_t piece_bytes = l->engine->gpu ? MAX(l->piece_bytes, GATHER_PIECE_BYTES) : UINT32_MAX;
    uint32_t delivered_end = r->size - r->trim_back;
    for (uint32_t end = at + size; at < end;) {
        bool delivered = at >= r->trim_front && at < delivered_end;
        uint32_t edge = delivered ? delivered_end : at < r->trim_front ? r->trim_front : end;
        uint32_t taken = MIN(MIN(edge, end) - at, piece_bytes);
        add_piece(l, index, at, taken, source, delivered ? r->target + (at - r->trim_front) : 0);
        at += taken;
        source += taken;
    }
}

/* Adds the pieces for `size` bytes of a range, from `at` on, which the device sees at `source`. */
static inline void add_pieces(lane *l, uint32_t index, uint32_t at, uint32_t size, uint64_t source)
{
    const range *r = &l->ranges[index];
    if (size <= GATHER_PIECE_BYTES && !r->trim_front && !r->trim_back) {
        add_piece(l, index, at, size, source, r->target + at);
    } else {
        cut_pieces(l, index, at, size, source);
    }
}

/* With TW_OK, the files' bytes have all been read, and must prove to be the listed ones. */
static tw_status close_files(lane *l, tw_status status, tw_error *error)
{
    for (open_file *f = l->files; f < l->files + l->file_count; f++) {
        const dataset *d = l->route->dataset;
        if (status == TW_OK) {
            status = lane_blame(l, f->range, dataset_check_file(d, f->file, f->fd, error), error);
        }
        if (f->handle) {
            f->close_handle(f->handle);
        }
        io_close(&f->fd);
    }
    l->file_count = 0;
    return status;
}

static tw_status open_next_file(lane *l, const part *first, open_file **opened, tw_error *error)
{
    if (l->file_count == LANE_FILES_MAX) {
        tw_status status =
            l->gather_reads_files ? lane_flush(l, error) : lane_finish_reads(l, error);
        TRY(close_files(l, status, error));
    }
    const dataset *d = l->route->dataset;
    open_file *f = *opened = &l->files[l->file_count++];
    *f = (open_file){.file = first->file, .range = first->range, .fd = -1};
    return lane_blame(l, f->range, d->ops->open_file(d, f->file, &f->fd, error), error);
}

static span next_span(open_file *f, const part *parts, size_t count, uint64_t span_bytes,
                      uint64_t gap_bytes)
{
    span s = {f, parts->offset, parts->size, parts, 1, parts->range};
    for (const part *p = parts + 1; p < parts + count; p++, s.part_count++) {
        uint64_t size = p->offset + p->size - s.offset;
        if (p->offset > s.offset + s.size + gap_bytes || size > span_bytes) {
            break;
        }
        if (size > s.size) {
            s.size = size;
            s.last_range = p->range;
        }
    }
    return s;
}

/* Picks the path for the parts of one file, and whether its reads go around the page cache. */
static const path_ops *choose_path(lane *l, open_file *f, const part *parts, size_t count)
{
    const engine *e = l->engine;
    const route *r = l->route;
    if (e->forced && e->forced->needs_files) {
        return e->forced;
    }
    span first = next_span(f, parts, count, e->lane_bytes, e->general->gap_bytes);
    if (r->fills_cache || (r->dataset->uses.size == 0 && first.size < DIRECT_FILE_MIN_BYTES)) {
        return e->general;
    }
    /* Linux drops idle pages one by one. For a few of those, a model is not read again whole. */
    bool is_once = r->pattern == ACCESS_ONCE;
    if ((is_once && io_counts_as_resident(f->fd, first.offset, first.size)) ||
        io_is_resident(f->fd, first.offset, first.size)) {
        f->hot = is_once && e->gpu;
    } else {
        f->direct = io_set_direct(f->fd, true);
    }
    for (const path_ops *const *p = e->paths; *p; p++) {
        if ((*p)->needs_files && e->offered[(*p)->id] && !route_is_refused(r, f->file, *p) &&
            (*p)->suits_file(e, &first)) {
            return *p;
        }
    }
    return e->general;
}

/* What is fetched passes through memory, so each call asks for no more than the lane's share. */
static tw_status fill_file(lane *l, const open_file *f, const part *parts, size_t count,
                           tw_error *error)
{
    const dataset *d = l->route->dataset;
    for (const part *end = parts + count; parts < end;) {
        buffer_clear(&l->needs);
        for (uint64_t bytes = 0, reached = 0; parts < end && bytes < l->engine->lane_bytes;
             parts++) {
            buffer_append(&l->needs, &(file_span){parts->offset, parts->size}, sizeof(file_span));
            uint64_t start = MAX(reached, align_down(parts->offset, PIECE_BYTES));
            reached = MAX(reached, align_up(parts->offset + parts->size, PIECE_BYTES));
            bytes += reached - start;
        }
        if (l->needs.failed) {
            return fail_memory(error);
        }
        TRY(d->ops->fill(d, f->file, f->fd, BUFFER_ITEMS(l->needs, file_span),
                         BUFFER_COUNT(l->needs, file_span), error));
    }
    return TW_OK;
}

static tw_status fetch_by(lane *l, const path_ops *path, open_file *f, const part *parts,
                          size_t count, tw_error *error)
{
    engine *e = l->engine;
    for (const part *end = parts + count; parts < end;) {
        if (engine_is_cancelled(e)) {
            return fail_cancelled(error);
        }
        span s =
            next_span(f, parts, (size_t)(end - parts), path->span_bytes(e, f), path->gap_bytes);
        s.counted = path->counter;
        tw_error cause;
        tw_status status = path->submit(l, l->states[path->id], &s, &cause);
        if (status == TW_UNSUPPORTED && f && path->needs_files && !e->forced) {
            route_refuse(l->route, parts->file, path, &cause);
            path = e->general;
            f->hot = false;
            continue;
        }
        if (status != TW_OK) {
            return error_copy(error, &cause);
        }
        l->gather_reads_files |= path->reads_in_gather;
        uint64_t bytes = 0;
        for (; parts < s.parts + s.part_count; parts++) {
            add_pieces(l, parts->range, (uint32_t)(parts->offset - l->ranges[parts->range].offset),
                       parts->size, s.address + (parts->offset - s.offset));
            bytes += parts->size;
        }
        e->moved_bytes[s.counted] += bytes;
    }
    return TW_OK;
}

/* A cache that is full still serves what it has. */
static tw_status fetch_past_cache(lane *l, open_file *f, const part *parts, size_t count,
                                  tw_error *error)
{
    for (const part *p = parts; p < parts + count; p++) {
        bool cached = pieces_are_present(f->fd, pieces_of(p->offset, p->size), false);
        TRY(fetch_by(l, l->engine->general, cached ? f : NULL, p, 1, error));
    }
    return TW_OK;
}

static tw_status fetch_file(lane *l, const part *parts, size_t count, tw_error *error)
{
    const dataset_ops *ops = l->route->dataset->ops;
    if (ops->is_remote) {
        return fetch_by(l, l->remote_path, NULL, parts, count, error);
    }
    open_file *f = NULL;
    TRY(open_next_file(l, parts, &f, error));
    tw_status status = ops->files_are_cache ? fill_file(l, f, parts, count, error) : TW_OK;
    if (status == TW_NO_SPACE) {
        return fetch_past_cache(l, f, parts, count, error);
    }
    TRY(lane_blame(l, f->range, status, error));
    return fetch_by(l, choose_path(l, f, parts, count), f, parts, count, error);
}

static int compare_parts(const void *a, const void *b)
{
    const part *left = a;
    const part *right = b;
    if (left->file != right->file) {
        return left->file < right->file ? -1 : 1;
    }
    return (left->offset > right->offset) - (left->offset < right->offset);
}

/* A shuffle buffer's blocks lie in many files. One file after another, each would wait for the
 * network. A failure that concerns one file or the cache's disk comes again in that file's turn. */
static tw_status prefill_files(const lane *l, const part *parts, size_t count, tw_error *error)
{
    const dataset *d = l->route->dataset;
    buffer reads = {0};
    for (const part *p = parts; p < parts + count; p++) {
        object_read *read = BUFFER_PUSH(&reads, object_read);
        if (read) {
            *read = (object_read){p->offset, NULL, p->size, p->file};
        }
    }
    tw_status status = reads.failed ? fail_memory(error)
                                    : d->ops->prefill(d, BUFFER_ITEMS(reads, object_read), count,
                                                      l->engine->lane_bytes, error);
    buffer_free(&reads);
    return status == TW_CORRUPT || status == TW_NO_SPACE ? TW_OK : status;
}

static tw_status fetch_parts(lane *l, tw_error *error)
{
    part *parts = BUFFER_ITEMS(l->parts, part);
    size_t count = BUFFER_COUNT(l->parts, part);
    if (count > 1) {
        qsort(parts, count, sizeof *parts, compare_parts);
    }
    if (l->route->pattern == ACCESS_STREAMED && l->route->dataset->ops->prefill && count > 0) {
        TRY(prefill_files(l, parts, count, error));
    }
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && parts[end].file == parts[first].file) {
            end++;
        }
        TRY(fetch_file(l, parts + first, end - first, error));
    }
    return TW_OK;
}

/* Where the device sees a file's byte, if its chunk is kept; or 0. */
static inline uint64_t kept_address(lane *l, uint32_t file, uint64_t offset, unsigned *loads)
{
    if (!l->route->chunks) {
        return 0;
    }
    const chunk *c = route_chunk(l->route, file, offset);
    if (!c->base && !l->engine->cancelled) {
        route_try_keep(l->route, file, offset, loads);
    }
    uint64_t base = c->base;
    return base ? base - 1 + offset : 0;
}

/* Takes the ranges from `first` on, for as long as each is one whole piece of a kept chunk. That is
 * nearly every small sample of a warm epoch, and the time for each limits the rate. Returns the
 * first range that is left. */
static uint32_t plan_small_ranges(lane *l, uint32_t first, uint64_t *kept_bytes)
{
    const chunk *chunks = l->route->chunks;
    const size_t *first_chunk = l->route->first_chunk;
    uint32_t count = l->range_count;
    if (!chunks || !buffer_reserve(&l->pieces, (count - first) * sizeof(piece))) {
        return first;
    }
    const range *ranges = l->ranges;
    piece *next = BUFFER_ITEMS(l->pieces, piece) + BUFFER_COUNT(l->pieces, piece);
    uint64_t bytes = 0;
    uint32_t i = first;
    for (; i < count; i++) {
        range r = ranges[i];
        if (r.file == RANGE_IN_MEMORY || (r.trim_front | r.trim_back) || r.size == 0 ||
            r.size > GATHER_PIECE_BYTES || r.offset % CHUNK_BYTES + r.size > CHUNK_BYTES) {
            break;
        }
        uint64_t base = chunks[first_chunk[r.file] + r.offset / CHUNK_BYTES].base;
        if (!base) {
            break;
        }
        unsigned flags = (r.check != CHECK_NONE ? PIECE_SUM : 0) | PIECE_FIRST;
        *next++ = (piece){base - 1 + r.offset, r.target, r.size, 0, flags, i};
        bytes += r.size;
    }
    l->pieces.size += (i - first) * sizeof(piece);
    *kept_bytes += bytes;
    return i;
}

/* Turns what lies in memory or in kept chunks into pieces, and the rest into parts. */
static tw_status plan(lane *l, tw_error *error)
{
    unsigned loads = CHUNK_LOADS_PER_JOB;
    uint64_t kept_bytes = 0;
    uint32_t count = l->range_count;
    for (uint32_t i = 0; (i = plan_small_ranges(l, i, &kept_bytes)) < count; i++) {
        range *r = &l->ranges[i];
        if (r->file == RANGE_IN_MEMORY) {
            add_pieces(l, i, 0, r->size, r->offset);
            continue;
        }
        if (r->trim_front | r->trim_back) {
            fine_sums_prefetch(l->route, &l->ranges[MIN(i + PREFETCH_RANGES, count - 1)]);
            fine_sums_narrow(l->route, r);
        }
        for (uint32_t at = 0, size = 0; at < r->size; at += size) {
            uint64_t offset = r->offset + at;
            size = (uint32_t)MIN(r->size - at, PART_BYTES - offset % PART_BYTES);
            uint64_t address = kept_address(l, r->file, offset, &loads);
            if (address) {
                add_pieces(l, i, at, size, address);
                kept_bytes += size;
            } else {
                buffer_append(&l->parts, &(part){offset, r->file, size, i}, sizeof(part));
            }
        }
    }
    if (kept_bytes > 0) {
        l->engine->moved_bytes[l->route->chunk_path->counter] += kept_bytes;
    }
    return l->parts.failed ? fail_memory(error) : TW_OK;
}

/* Has a cache fetch the ranges from `first` to `last` again. They follow each other in one file. */
static tw_status refill(const lane *l, const range *first, const range *last, bool forgets,
                        tw_error *error)
{
    const dataset *d = l->route->dataset;
    file_span all = {first->offset, last->offset + last->size - first->offset};
    int fd = -1;
    TRY(d->ops->open_file(d, last->file, &fd, error));
    if (forgets) {
        pieces_forget(fd, pieces_of(all.offset, all.size));
    }
    tw_status status = forgets ? TW_OK : d->ops->fill(d, last->file, fd, &all, 1, error);
    io_close(&fd);
    /* The next run goes past a cache that is full. */
    return status == TW_NO_SPACE ? TW_OK : status;
}

typedef enum on_mismatch {
    FAIL,
    FORGET,
    REFILL
} on_mismatch;

static tw_status verify(lane *l, on_mismatch action, tw_error *error)
{
    const uint32_t *totals = BUFFER_ITEMS(l->totals, uint32_t);
    uint32_t carried = 0;
    uint32_t first = 0;
    for (uint32_t i = 0, count = l->range_count; i < count; i++) {
        range *r = &l->ranges[i];
        uint32_t crc = crc32c_join(carried, r->size > 0 ? ~totals[i] : 0, r->size);
        carried = r->check == CHECK_WITH_NEXT ? crc : 0;
        if (r->check == CHECK_COMPUTE) {
            r->crc = crc;
        } else if (r->check == CHECK_VERIFY && r->crc != crc) {
            const dataset *d = l->route->dataset;
            l->mismatched = true;
            TRY(lane_blame(l, i,
                           action == FAIL
                               ? d->ops->fail_file(d, r->file, false, error)
                               : refill(l, &l->ranges[first], r, action == FORGET, error),
                           error));
        }
        first = r->check == CHECK_WITH_NEXT ? first : i + 1;
    }
    return TW_OK;
}

static tw_status run(lane *l, tw_error *error)
{
    buffer_clear(&l->parts);
    buffer_clear(&l->totals);
    if (!buffer_extend(&l->totals, l->range_count * sizeof(uint32_t))) {
        return fail_memory(error);
    }
    memset(l->totals.data, 0, l->totals.size);
    TRY(plan(l, error));
    TRY(fetch_parts(l, error));
    TRY(lane_flush(l, error));
    return verify(l, FAIL, error);
}

/* A mismatch may be only a cache's fault, or the network's. */
static tw_status run_and_refetch(lane *l, tw_error *error)
{
    l->mismatched = false;
    tw_status status = run(l, error);
    if (!l->mismatched) {
        return status;
    }
    const dataset_ops *ops = l->route->dataset->ops;
    if (!ops->is_remote) {
        if (!ops->files_are_cache) {
            return status;
        }
        /* In two passes, so that ranges which share a piece of the cache fetch it once. */
        TRY(verify(l, FORGET, error));
        TRY(verify(l, REFILL, error));
    }
    return run(l, error);
}

tw_status engine_read(engine *e, unsigned lane_index, route *via, range *ranges, size_t count,
                      tw_error *error)
{
    if (count > UINT32_MAX) {
        return fail_memory(error);
    }
    static route no_files;
    lane *l = &e->lanes[lane_index];
    l->route = via ? via : &no_files;
    l->ranges = ranges;
    l->range_count = (uint32_t)count;
    l->remote_path = e->general;
    const path_ops *path = l->route->server.path;
    tw_error cause;
    tw_status status = path ? path->run_job(l, l->states[path->id], run_and_refetch, &cause)
                            : run_and_refetch(l, &cause);
    status = close_files(l, status, &cause);
    /* After a failure, a gather may still be writing. */
    lane_wait(l, NULL);
    lane_release(l);
    return status == TW_OK ? TW_OK : error_copy(error, &cause);
}
