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
    const path_ops *path;
    open_file file;
} run;

static tw_status write_slot(void *context, unsigned worker, size_t item, tw_error *error)
{
    const run *r = context;
    engine *e = r->engine;
    if (engine_is_cancelled(e)) {
        return fail_cancelled(error);
    }
    uint64_t first = item * e->slot_bytes;
    portion p = {e, worker, r->from, r->start + first, MIN(r->size - first, e->slot_bytes)};
    p.sums = r->place.sums ? r->place.sums + first / BLOCK_BYTES : NULL;
    void *state = e->lanes[worker].states[r->path->id];
    gpu_enter(e->gpu);
    tw_status status = r->path->write(state, &p, &r->file, r->place.offset + first, error);
    gpu_leave(e->gpu);
    return status;
}

/* Whole slots go around the page cache, in parallel. The rest, which has any size, goes last. */
static tw_status write_slots(run *r, tw_error *error)
{
    const engine *e = r->engine;
    size_t whole = r->size / e->slot_bytes; // NOLINT(clang-analyzer-core.DivideZero)
    io_set_direct(r->place.fd, true);
    TRY(parallel_for(whole, e->lane_count, write_slot, r, error));
    io_set_direct(r->place.fd, r->path->registers_files);
    return whole * e->slot_bytes < r->size ? write_slot(r, 0, whole, error) : TW_OK;
}

static tw_status write_by(run *r, const path_ops *path, tw_error *error)
{
    r->path = path;
    r->file = (open_file){.fd = r->place.fd};
    if (!path->registers_files) {
        return write_slots(r, error);
    }
    gpu_enter(r->engine->gpu);
    tw_status status = path->register_file(&r->file, error);
    if (status == TW_OK) {
        status = write_slots(r, error);
        r->file.close_handle(r->file.handle);
    }
    gpu_leave(r->engine->gpu);
    return status;
}

/* `auto` leaves the general path only for a slot of GPU memory or more. */
static const path_ops *choose_path(const run *r)
{
    const engine *e = r->engine;
    if (e->forced && r->size > 0) {
        return e->forced;
    }
    bool is_large = MIN(r->from->gpu_bytes, r->size) >= e->slot_bytes;
    for (const path_ops *const *p = e->paths; is_large && *p; p++) {
        if ((*p)->needs_files && (*p)->writes && e->offered[(*p)->id]) {
            return *p;
        }
    }
    return e->general;
}

static tw_status write_run(run *r, tw_error *error)
{
    engine *e = r->engine;
    /* Writes that extend a file take turns; these need not. */
    int code = r->size >= e->slot_bytes ? io_allocate(r->place.fd, r->place.offset, r->size) : 0;
    if (code != 0) {
        return fail_errno(error, code, "cannot write");
    }
    const path_ops *path = choose_path(r);
    tw_error cause;
    tw_status status = write_by(r, path, &cause);
    if (status == TW_UNSUPPORTED && path->needs_files && !e->forced) {
        engine_note_fallback(e, &cause);
        return write_by(r, e->general, error);
    }
    return status == TW_OK ? TW_OK : error_copy(error, &cause);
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
    if (code == 0 &&
        (choose_path(r)->registers_files || !io_open_unnamed(folder_fd, &r->place.fd))) {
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
    TRY(remote ? TW_OK : server_plan_make(&(server_plan){0}, &t->engine, NULL, 0, error));
    s3_client *client = NULL;
    TRY(remote ? s3_open_object(address, &client, &name.key, error) : TW_OK);
    run r = {.engine = &t->engine, .from = from, .size = from->size};
    tw_status status =
        from->runs.failed ? fail_memory(error)
        : t->engine.forced && !t->engine.forced->writes
            ? fail(error, TW_UNSUPPORTED, "the path `%s` cannot write; choose `auto`",
                   t->engine.forced->name)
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
