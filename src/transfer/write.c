/* Writes a file or a stored object. */
#include "base/clock.h"
#include "base/io.h"
#include "base/threads.h"
#include "source/walk.h"
#include "store/format/etag.h"
#include "store/write/writer.h"
#include "transfer/lane.h"
#include "transfer/outgoing.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

/* A run of the object that goes to one place in one file. */
typedef struct run {
    engine *engine;
    const outgoing *from;
    uint64_t start; /* in the object */
    uint64_t size;
    reservation place; /* its `sums` may be NULL */
    void *cufile;
} run;

static portion portion_of(const run *r, unsigned worker, uint64_t first, uint64_t size)
{
    return (portion){r->engine, worker,
                     r->from,   r->start + first,
                     size,      r->place.sums ? r->place.sums + first / BLOCK_BYTES : NULL};
}

static tw_status write_staged(const run *r, unsigned worker, uint64_t first, uint64_t size,
                              tw_error *error)
{
    engine *e = r->engine;
    portion p = portion_of(r, worker, first, size);
    const char *data = portion_in_place(&p);
    int code = data ? io_write(r->place.fd, data, size, r->place.offset + first) : EFAULT;
    /* Some memory, such as a device's own, cannot be written from directly. */
    if (code == EFAULT) {
        TRY(portion_pack(&p, 0, error));
        code = io_write(r->place.fd, e->lanes[worker].slot.host, size, r->place.offset + first);
    }
    e->moved_bytes[e->gpu ? COUNT_STAGED : COUNT_HOST] += code ? 0 : size;
    return code ? fail_errno(error, code, "cannot write") : TW_OK;
}

static tw_status write_gds(const run *r, unsigned worker, uint64_t first, uint64_t size,
                           tw_error *error)
{
    engine *e = r->engine;
    lane *l = &e->lanes[worker];
    TRY(gds_open_scratch(l, error));
    portion p = portion_of(r, worker, first, size);
    TRY(portion_pack(&p, l->scratch.address, error));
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
    TRY(engine_is_cancelled(r->engine) ? fail_cancelled(error) : TW_OK);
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

static bool wants_gds(const run *r)
{
    engine *e = r->engine;
    return e->path == TW_PATH_GDS
               ? r->size > 0
               : e->try_gds && r->from->gpu_bytes >= e->slot_bytes && r->size >= e->slot_bytes;
}

static tw_status write_run(run *r, tw_error *error)
{
    engine *e = r->engine;
    /* Writes that extend a file take turns; these need not. */
    int code = r->size >= e->slot_bytes ? io_allocate(r->place.fd, r->place.offset, r->size) : 0;
    if (code != 0) {
        return fail_errno(error, code, "cannot write");
    }
    if (wants_gds(r)) {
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
    TRY(transfer_open_writer(t, error));
    TRY(size >= r->engine->slot_bytes ? store_check_room(t->store, size, error) : TW_OK);
    tw_status status = write_extents(t->writer, r, size, error);
    if (status != TW_OK) {
        writer_discard_object(t->writer);
        return status;
    }
    object_facts facts = {.modified_ns = clock_ns(CLOCK_REALTIME)};
    TRY(etag_of_block_sums(writer_block_sums(t->writer), &facts, error));
    TRY(writer_end_object(t->writer, name, &facts, (slice){0}, error));
    return tw_commit(t->writer, error);
}

static int put_in_place(int folder_fd, char *temporary, int fd, const char *name)
{
    struct stat old;
    if (fstatat(folder_fd, name, &old, 0) == 0) {
        fchmod(fd, old.st_mode & ACCESSPERMS);
    }
    int code = io_sync(fd);
    code = code || temporary[0] ? code : io_name_temporary(folder_fd, temporary, fd);
    code = code ? code : io_rename(folder_fd, temporary, name);
    return code ? code : io_sync_folder(folder_fd, ".");
}

static tw_status write_file(const char *path, run *r, tw_error *error)
{
    struct stat old;
    const char *name = basename(path);
    if (!name[0] || (stat(path, &old) == 0 && !S_ISREG(old.st_mode))) {
        return fail(error, TW_INVALID, "this is a folder or a device; name a file");
    }
    char folder[PATH_MAX];
    char temporary[IO_TEMPORARY_NAME_BYTES] = "";
    snprintf(folder, sizeof folder, "%.*s.", (int)(name - path), path);
    int folder_fd = -1;
    int code = io_open(AT_FDCWD, folder, O_PATH | O_DIRECTORY, &folder_fd);
    /* cuFile refuses a file that has no name. */
    if (code == 0 && (wants_gds(r) || !io_open_unnamed(folder_fd, &r->place.fd))) {
        code = io_open_temporary(folder_fd, temporary, &r->place.fd);
    }
    if (code != 0) {
        io_close(&folder_fd);
        return fail_errno(error, code, "cannot create the file");
    }
    tw_status status = write_run(r, error);
    if (status == TW_OK && (code = put_in_place(folder_fd, temporary, r->place.fd, name)) != 0) {
        status = fail_errno(error, code, "cannot save the file");
    }
    if (status != TW_OK) {
        io_unlink(folder_fd, temporary);
    }
    io_close(&r->place.fd);
    io_close(&folder_fd);
    return status;
}

tw_status transfer_write(tw_transfer *t, const char *address, const outgoing *from, tw_error *error)
{
    TRY(engine_check_process(&t->engine, error));
    url name;
    bool stored = url_is_stored(address);
    bool remote = s3_is_address(address);
    TRY(stored   ? url_parse_object(address, &name, error)
        : remote ? TW_OK
                 : path_check(address, error));
    TRY(remote ? TW_OK : rdma_plan_make(&(rdma_plan){0}, &t->engine, NULL, 0, error));
    s3_client *client = NULL;
    TRY(remote ? s3_open_object(address, &client, &name.key, error) : TW_OK);
    run r = {.engine = &t->engine, .from = from, .size = from->size};
    tw_status status =
        from->runs.failed ? fail_memory(error)
        : t->engine.path == TW_PATH_MAPPED
            ? fail(error, TW_UNSUPPORTED,
                   "the path `mapped` cannot write, as Linux pins a file's pages only for reading")
        : stored ? write_object(t, name, &r, r.size, error)
        : remote ? upload(&t->engine, client, name.key, from, error)
                 : write_file(address, &r, error);
    s3_close(client);
    if (status != TW_OK) {
        /* The writer may have stopped. The next write starts a new segment. */
        tw_writer_close(t->writer);
        t->writer = NULL;
        error_prefix(error, "%s", address);
    }
    return status;
}

tw_status tw_write(tw_transfer *transfer, const char *address, const tw_range *ranges, size_t count,
                   tw_error *error)
{
    outgoing from = {0};
    tw_status status = TW_OK;
    for (const tw_range *r = ranges; status == TW_OK && r < ranges + count; r++) {
        if (r->offset != from.size || r->size > INT64_MAX - from.size ||
            (r->size > 0 && !r->memory)) {
            status =
                fail(error, TW_INVALID, "%s: range %td must have memory, and start at %" PRIu64,
                     address, r - ranges, from.size);
        }
        outgoing_add(&from, r->memory, r->size, transfer->engine.gpu != NULL);
    }
    status = status == TW_OK ? transfer_write(transfer, address, &from, error) : status;
    buffer_free(&from.runs);
    return status;
}
