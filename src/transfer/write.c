/* Writes out of host or GPU memory. The gather packs the caller's ranges into a lane's slot, or
 * for cuFile into its buffer on the GPU, and sums each block on the way. */
#include "base/clock.h"
#include "base/crc32c.h"
#include "base/io.h"
#include "base/threads.h"
#include "source/walk.h"
#include "store/etag.h"
#include "store/writer.h"
#include "transfer/lane.h"
#include "transfer/transfer.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

/* A run of the object that goes to one place in one file. */
typedef struct run {
    engine *engine;
    const tw_range *ranges;
    size_t range_count;
    uint64_t start; /* in the object */
    uint64_t size;
    reservation place; /* its `sums` may be NULL */
    void *cufile;
} run;

static const tw_range *range_at(const run *r, uint64_t offset)
{
    size_t low = 0;
    for (size_t high = r->range_count; high - low > 1;) {
        size_t middle = (low + high) / 2;
        if (r->ranges[middle].offset <= offset) {
            low = middle;
        } else {
            high = middle;
        }
    }
    return &r->ranges[low];
}

/* Gathers `size` bytes of the run, from `first` on, at `target`. */
static tw_status pack(const run *r, unsigned worker, uint64_t first, uint64_t size, uint64_t target,
                      tw_error *error)
{
    buffer list = {0};
    for (uint64_t at = first; at < first + size;) {
        const tw_range *from = range_at(r, r->start + at);
        uint64_t within = r->start + at - from->offset;
        uint64_t room = MIN(BLOCK_BYTES - at % BLOCK_BYTES, first + size - at);
        range fragment = {(uintptr_t)from->memory + within, target + (at - first), RANGE_IN_MEMORY,
                          .size = (uint32_t)MIN(from->size - within, room),
                          .check = r->place.sums ? CHECK_COMPUTE : CHECK_NONE};
        buffer_append(&list, &fragment, sizeof fragment);
        at += fragment.size;
    }
    range *fragments = BUFFER_ITEMS(list, range);
    size_t count = BUFFER_COUNT(list, range);
    tw_status status = list.failed ? fail_memory(error)
                                   : engine_read(r->engine, worker, NULL, fragments, count, error);
    for (size_t i = 0; status == TW_OK && r->place.sums && i < count; i++) {
        uint64_t at = first + (fragments[i].target - target);
        uint32_t *sum = &r->place.sums[at / BLOCK_BYTES];
        *sum = crc32c_join(at % BLOCK_BYTES ? *sum : 0, fragments[i].crc, fragments[i].size);
    }
    buffer_free(&list);
    return status;
}

static tw_status write_staged(const run *r, unsigned worker, uint64_t first, uint64_t size,
                              tw_error *error)
{
    engine *e = r->engine;
    lane *l = &e->lanes[worker];
    TRY(staged_open_slot(l, error));
    TRY(pack(r, worker, first, size, l->slot.address, error));
    int code = io_write(r->place.fd, l->slot.host, size, r->place.offset + first);
    e->moved_bytes[e->gpu ? COUNT_STAGED : COUNT_HOST] += code ? 0 : size;
    return code ? fail_errno(error, code, "cannot write") : TW_OK;
}

static tw_status write_gds(const run *r, unsigned worker, uint64_t first, uint64_t size,
                           tw_error *error)
{
    engine *e = r->engine;
    lane *l = &e->lanes[worker];
    TRY(gds_open_scratch(l, error));
    TRY(pack(r, worker, first, size, l->scratch.address, error));
    direct_request request = {.write = true,
                              .handle = r->cufile,
                              .file_offset = r->place.offset + first,
                              .buffer = &l->scratch,
                              .size = size};
    TRY(direct_move(e->gpu, &request, error));
    if (request.moved < size) {
        return fail(error, TW_IO, "cuFile wrote %zu of %" PRIu64 " bytes", request.moved, size);
    }
    e->moved_bytes[gds_judge(e, &request)] += size;
    return TW_OK;
}

static tw_status write_slot(void *context, unsigned worker, size_t item, tw_error *error)
{
    const run *r = context;
    uint64_t first = item * r->engine->slot_bytes;
    uint64_t size = MIN(r->size - first, r->engine->slot_bytes);
    gpu_enter(r->engine->gpu);
    tw_status status = (r->cufile ? write_gds : write_staged)(r, worker, first, size, error);
    gpu_leave(r->engine->gpu);
    return status;
}

/* Whole slots go around the page cache, in parallel. The rest, which has any size, goes last. */
static tw_status write_slots(run *r, tw_error *error)
{
    const engine *e = r->engine;
    size_t whole = r->size / e->slot_bytes; // NOLINT(clang-analyzer-core.DivideZero)
    io_set_direct(r->place.fd, true);
    TRY(parallel_for(whole, e->lane_count, write_slot, r, error));
    io_set_direct(r->place.fd, r->cufile != NULL);
    return whole * e->slot_bytes < r->size ? write_slot(r, 0, whole, error) : TW_OK;
}

static tw_status write_through_cufile(run *r, tw_error *error)
{
    io_set_direct(r->place.fd, true);
    gpu_enter(r->engine->gpu);
    tw_status status = direct_open(r->place.fd, &r->cufile, error);
    if (status == TW_OK) {
        status = write_slots(r, error);
    }
    direct_close(r->cufile);
    gpu_leave(r->engine->gpu);
    r->cufile = NULL;
    return status;
}

static tw_status write_run(run *r, tw_error *error)
{
    engine *e = r->engine;
    bool large = r->size >= e->slot_bytes;
    /* Writes that extend a file take turns; these need not. */
    int code = large ? io_allocate(r->place.fd, r->place.offset, r->size) : 0;
    if (code != 0) {
        return fail_errno(error, code, "cannot write");
    }
    if (r->size > 0 && (e->path == TW_PATH_GDS || (large && e->try_gds))) {
        tw_error cause;
        tw_status status = write_through_cufile(r, &cause);
        if (status != TW_UNSUPPORTED || e->path == TW_PATH_GDS) {
            return status == TW_OK ? TW_OK : error_copy(error, &cause);
        }
        engine_note_fallback(e, &cause);
    }
    return write_slots(r, error);
}

static tw_status write_extents(tw_writer *writer, run *r, uint64_t size, tw_error *error)
{
    writer_begin_object(writer);
    do {
        r->size = writer_extent_bytes(writer, size - r->start);
        TRY(writer_begin_extent(writer, (uint32_t)r->size, error));
        TRY(writer_reserve(writer, &r->place, error));
        tw_status status = write_run(r, error);
        io_close(&r->place.fd);
        TRY(status);
        TRY(writer_end_extent(writer, error));
        r->start += r->size;
    } while (r->start < size);
    return TW_OK;
}

static tw_status write_object(tw_transfer *t, url name, run *r, uint64_t size, tw_error *error)
{
    tw_store_options options = {.struct_size = sizeof options, .create = true};
    TRY(t->store ? TW_OK : tw_store_open(t->store_folder, &options, &t->store, error));
    TRY(t->writer ? TW_OK : tw_writer_open(t->store, &t->writer, error));
    TRY(write_extents(t->writer, r, size, error));
    object_facts facts = {.modified_ns = clock_ns(CLOCK_REALTIME)};
    TRY(etag_of_block_sums(writer_block_sums(t->writer), &facts, error));
    TRY(writer_end_object(t->writer, name, &facts, (slice){0}, error));
    return tw_commit(t->writer, error);
}

static tw_status write_file(const char *path, run *r, tw_error *error)
{
    const char *name = basename(path);
    char folder[PATH_MAX];
    char temporary[IO_TEMPORARY_NAME_BYTES];
    snprintf(folder, sizeof folder, "%.*s.", (int)(name - path), path);
    int folder_fd = -1;
    int code = io_open(AT_FDCWD, folder, O_PATH | O_DIRECTORY, &folder_fd);
    code = code ? code : io_open_temporary(folder_fd, temporary, &r->place.fd);
    if (code != 0) {
        io_close(&folder_fd);
        return fail_errno(error, code, "cannot create the file");
    }
    tw_status status = write_run(r, error);
    if (status == TW_OK) {
        code = io_sync(r->place.fd);
        code = code ? code : io_rename(folder_fd, temporary, name);
        code = code ? code : io_sync_folder(folder_fd, ".");
        status = code ? fail_errno(error, code, "cannot save the file") : TW_OK;
    }
    if (status != TW_OK) {
        io_unlink(folder_fd, temporary);
    }
    io_close(&r->place.fd);
    io_close(&folder_fd);
    return status;
}

static tw_status measure(const tw_transfer *t, run *r, tw_error *error)
{
    if (t->engine.path == TW_PATH_MAPPED) {
        return fail(
            error, TW_UNSUPPORTED,
            "the path `mapped` cannot write, as Linux pins a file's pages only for reading");
    }
    for (const tw_range *from = r->ranges; from < r->ranges + r->range_count; from++) {
        if (from->offset != r->size || from->size > INT64_MAX - r->size ||
            (from->size > 0 && !from->memory)) {
            return fail(error, TW_INVALID, "range %td must have memory, and start at %" PRIu64,
                        from - r->ranges, r->size);
        }
        r->size += from->size;
    }
    return TW_OK;
}

tw_status tw_write(tw_transfer *transfer, const char *address, const tw_range *ranges, size_t count,
                   tw_error *error)
{
    url name;
    bool stored = url_is_stored(address);
    TRY(stored ? url_parse_object(address, &name, error) : path_check(address, error));
    run r = {.engine = &transfer->engine, .ranges = ranges, .range_count = count};
    tw_status status = measure(transfer, &r, error);
    if (status == TW_OK) {
        status = stored ? write_object(transfer, name, &r, r.size, error)
                        : write_file(address, &r, error);
    }
    if (status != TW_OK) {
        /* The writer may have stopped. The next write starts a new segment. */
        tw_writer_close(transfer->writer);
        transfer->writer = NULL;
        error_prefix(error, "%s", address);
    }
    return status;
}
