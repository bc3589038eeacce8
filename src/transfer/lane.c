/* A lane's job: cut ranges into parts, find each a path, gather, verify. */
#include "transfer/lane.h"

#include "base/crc32c.h"
#include "base/io.h"
#include "base/threads.h"

#include <stdlib.h>

/* A job reads this many cold chunks at most, and its other ranges one by one. So batches keep
 * coming while a large dataset moves into the page cache. */
#define CHUNK_LOADS_PER_JOB 4

/* Below these sizes a path's set-up costs more than it saves. */
#define DIRECT_FILE_MIN_BYTES (256 * KIB)
#define GDS_MIN_BYTES (256 * KIB)
#define PIN_ONCE_MIN_BYTES (4 * MIB)

/* The driver pins for one thread at a time, at the rate at which about this many cores copy. */
#define COPY_ONCE_MIN_CORES 5

tw_status lane_blame(const lane *l, uint32_t range_index, tw_status status, tw_error *error)
{
    return dataset_blame(l->route->dataset, l->ranges[range_index].sample, status, error);
}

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
    uint32_t piece_bytes = l->engine->gpu ? GATHER_PIECE_BYTES : UINT32_MAX;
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

static void clear_lists(lane *l)
{
    buffer_clear(&l->pieces);
    buffer_clear(&l->requests);
    buffer_clear(&l->request_ranges);
    buffer_clear(&l->remote_reads);
    buffer_clear(&l->window_spans);
}

static void release(lane *l)
{
    mapped_release(l);
    clear_lists(l);
    l->slot_start = l->slot_used = 0;
    l->scratch_used = l->window_used = 0;
}

static uint32_t *totals_of(const lane *l)
{
    return BUFFER_ITEMS(l->totals, uint32_t);
}

tw_status lane_send(lane *l, tw_error *error)
{
    TRY(l->pieces.failed ? fail_memory(error) : staged_finish_reads(l, error));
    TRY(remote_finish_reads(l, error));
    TRY(lane_wait(l, error));
    TRY(rdma_finish_reads(l, error));
    const piece *pieces = BUFFER_ITEMS(l->pieces, piece);
    size_t count = BUFFER_COUNT(l->pieces, piece);
    if (l->engine->gpu) {
        TRY(gather_start(&l->gatherer, pieces, count, totals_of(l), error));
    } else {
        host_gather(pieces, count, totals_of(l));
    }
    clear_lists(l);
    return TW_OK;
}

tw_status lane_wait(lane *l, tw_error *error)
{
    return gather_finish(&l->gatherer, totals_of(l), error);
}

tw_status lane_flush(lane *l, tw_error *error)
{
    TRY(lane_send(l, error));
    TRY(lane_wait(l, error));
    release(l);
    return TW_OK;
}

/* With TW_OK, the files' bytes have all been read, and must prove to be the listed ones. */
static tw_status close_files(lane *l, tw_status status, tw_error *error)
{
    for (open_file *f = l->files; f < l->files + l->file_count; f++) {
        const dataset *d = l->route->dataset;
        if (status == TW_OK) {
            status = lane_blame(l, f->range, dataset_check_file(d, f->file, f->fd, error), error);
        }
        direct_close(f->cufile);
        io_close(&f->fd);
    }
    l->file_count = 0;
    return status;
}

static tw_status open_next_file(lane *l, const part *first, open_file **opened, tw_error *error)
{
    if (l->file_count == LANE_FILES_MAX) {
        tw_status status = l->pins.size > 0 ? lane_flush(l, error) : staged_finish_reads(l, error);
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
    if (e->path == TW_PATH_MAPPED || e->path == TW_PATH_GDS) {
        return e->path == TW_PATH_MAPPED ? &mapped_path : &gds_path;
    }
    span first = next_span(f, parts, count, e->lane_bytes, staged_path.gap_bytes);
    if (r->fills_cache || (r->dataset->uses.size == 0 && first.size < DIRECT_FILE_MIN_BYTES)) {
        return &staged_path;
    }
    if (io_is_resident(f->fd, first.offset, first.size)) {
        /* Unpinning waits for the whole GPU, which a loader must not do between training steps. */
        if (r->pattern != ACCESS_ONCE || !e->gpu) {
            return &staged_path;
        }
        bool pins = e->path == TW_PATH_AUTO && first.size >= PIN_ONCE_MIN_BYTES &&
                    MIN(thread_cores(), e->lane_count) < COPY_ONCE_MIN_CORES &&
                    !route_is_refused(r, f->file, TW_PATH_MAPPED);
        return pins ? &mapped_path : &cached_path;
    }
    f->direct = io_set_direct(f->fd, true);
    bool gds = e->try_gds && f->direct && first.size >= GDS_MIN_BYTES &&
               !route_is_refused(r, f->file, TW_PATH_GDS);
    return gds ? &gds_path : &staged_path;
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
            uint64_t start = MAX(reached, align_down(parts->offset, CACHED_PIECE_BYTES));
            reached = MAX(reached, align_up(parts->offset + parts->size, CACHED_PIECE_BYTES));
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
    for (const part *end = parts + count; parts < end;) {
        if (engine_is_cancelled(l->engine)) {
            return fail_cancelled(error);
        }
        span s = next_span(f, parts, (size_t)(end - parts), path->span_bytes(l->engine),
                           path->gap_bytes);
        uint64_t address = 0;
        counter counted = COUNT_HOST;
        tw_error cause;
        tw_status status = path->fetch(l, &s, &address, &counted, &cause);
        if (status == TW_UNSUPPORTED && l->engine->path == TW_PATH_AUTO &&
            path->path != TW_PATH_STAGED) {
            route_refuse(l->route, parts->file, path->path, &cause);
            path = &staged_path;
            continue;
        }
        TRY(status == TW_OK ? TW_OK : error_copy(error, &cause));
        uint64_t bytes = 0;
        for (; parts < s.parts + s.part_count; parts++) {
            add_pieces(l, parts->range, (uint32_t)(parts->offset - l->ranges[parts->range].offset),
                       parts->size, address + (parts->offset - s.offset));
            bytes += parts->size;
        }
        l->engine->moved_bytes[counted] += bytes;
    }
    return TW_OK;
}

/* A cache that is full still serves what it has. */
static tw_status fetch_past_cache(lane *l, open_file *f, const part *parts, size_t count,
                                  tw_error *error)
{
    for (const part *p = parts; p < parts + count; p++) {
        bool cached = cached_has(f->fd, (file_span){p->offset, p->size}, false);
        TRY(fetch_by(l, cached ? &staged_path : &remote_path, f, p, 1, error));
    }
    return TW_OK;
}

static tw_status fetch_file(lane *l, const part *parts, size_t count, tw_error *error)
{
    const dataset_ops *ops = l->route->dataset->ops;
    if (ops->is_remote) {
        return fetch_by(l, l->by_rdma ? &rdma_path : &remote_path, NULL, parts, count, error);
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

static tw_status fetch_parts(lane *l, tw_error *error)
{
    part *parts = BUFFER_ITEMS(l->parts, part);
    size_t count = BUFFER_COUNT(l->parts, part);
    if (count > 1) {
        qsort(parts, count, sizeof *parts, compare_parts);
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

/* Turns what lies in memory or in kept chunks into pieces, and the rest into parts. */
static tw_status plan(lane *l, size_t count, tw_error *error)
{
    unsigned loads = CHUNK_LOADS_PER_JOB;
    uint64_t kept_bytes = 0;
    for (uint32_t i = 0; i < count; i++) {
        const range *r = &l->ranges[i];
        if (r->file == RANGE_IN_MEMORY) {
            add_pieces(l, i, 0, r->size, r->offset);
            continue;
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
    l->engine->moved_bytes[l->engine->gpu ? COUNT_MAPPED : COUNT_HOST] += kept_bytes;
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
        cached_forget(fd, all);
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

static tw_status verify(lane *l, size_t count, on_mismatch action, tw_error *error)
{
    const uint32_t *totals = totals_of(l);
    uint32_t carried = 0;
    uint32_t first = 0;
    for (uint32_t i = 0; i < count; i++) {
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

static tw_status run(lane *l, size_t count, tw_error *error)
{
    buffer_clear(&l->parts);
    buffer_clear(&l->totals);
    if (count > UINT32_MAX || !buffer_extend(&l->totals, count * sizeof(uint32_t))) {
        return fail_memory(error);
    }
    memset(l->totals.data, 0, l->totals.size);
    TRY(plan(l, count, error));
    TRY(fetch_parts(l, error));
    TRY(lane_flush(l, error));
    return verify(l, count, FAIL, error);
}

/* A mismatch may be only a cache's fault, or the network's. */
static tw_status run_and_mend(lane *l, size_t count, tw_error *error)
{
    l->mismatched = false;
    tw_status status = run(l, count, error);
    if (!l->mismatched) {
        return status;
    }
    const dataset_ops *ops = l->route->dataset->ops;
    if (!ops->is_remote) {
        if (!ops->files_are_cache) {
            return status;
        }
        /* In two passes, so that ranges which share a piece of the cache fetch it once. */
        TRY(verify(l, count, FORGET, error));
        TRY(verify(l, count, REFILL, error));
    }
    return run(l, count, error);
}

/* A job that RDMA fails starts again: on a new connection, and then over HTTP. With the path
 * forced, that only serves to name an object that is at fault, which a batch does not. */
static tw_status run_or_fall_back(lane *l, size_t count, tw_error *error)
{
    tw_error cause;
    tw_status status = TW_OK;
    unsigned failures = 0;
    do {
        release(l);
        l->rdma_failed = false;
        TRY(rdma_begin_job(l, error));
        status = run_and_mend(l, count, &cause);
    } while (l->rdma_failed && link_recover(&l->link, &l->route->rdma, ++failures, &cause));
    if (l->rdma_failed) {
        release(l);
        l->by_rdma = false;
        TRY(run_and_mend(l, count, error));
        error_prefix(&cause, "the path `rdma` has failed");
        status = l->engine->path == TW_PATH_RDMA ? status : TW_OK;
    }
    return status == TW_OK ? TW_OK : error_copy(error, &cause);
}

tw_status engine_read(engine *e, unsigned lane_index, route *via, range *ranges, size_t count,
                      tw_error *error)
{
    lane *l = &e->lanes[lane_index];
    l->route = via;
    l->ranges = ranges;
    tw_status status = close_files(l, run_or_fall_back(l, count, error), error);
    /* After a failure, a gather may still be writing. */
    lane_wait(l, NULL);
    release(l);
    return status;
}

void lane_close(lane *l)
{
    staged_close(l);
    link_close(&l->link);
    if (l->engine->gpu) {
        direct_free(&l->scratch);
        gather_close(&l->gatherer);
    }
    buffer_free(&l->totals);
    buffer_free(&l->parts);
    buffer_free(&l->pieces);
    buffer_free(&l->needs);
    buffer_free(&l->pins);
    buffer_free(&l->remote_reads);
    buffer_free(&l->window_spans);
}
