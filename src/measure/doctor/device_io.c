#include "measure/doctor/device_io.h"

#include "base/io.h"
#include "source/source.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define SPARE_BYTES (256 * MIB) /* for the writes, and for whoever else uses the disk */

tw_status device_io_open(device_io *m, const char *address, interrupter stop, tw_error *error)
{
    TRY(tw_transfer_open(&m->options, &m->transfer, error));
    engine *e = &m->transfer->engine;
    engine_watch(e, stop);
    if (!e->forced && m->tries_all) {
        engine_offer_paths(e, true);
    }
    TRY(objects_open(m->transfer, (dataset_request){address}, &m->objects, error));
    TRY(device_reserve(e->gpu, &m->memory, REQUEST_MAX_BYTES, error));
    TRY(shared_allocate(e->gpu, REQUEST_MAX_BYTES, &m->host, error));
    return e->gpu ? gpu_stream_open(&m->stream, error) : TW_OK;
}

void device_io_close(device_io *m)
{
    if (m->transfer) {
        const gpu *g = m->transfer->engine.gpu;
        gpu_stream_close(m->stream);
        shared_free(g, &m->host);
        device_free(g, &m->memory);
        tw_object_close(m->objects);
        tw_transfer_close(m->transfer);
    }
    *m = (device_io){0};
}

/* Keeps the latest file open, as a program that reads one file many times would. */
typedef struct plain_reader {
    const dataset *dataset;
    uint32_t file;
    int fd;
} plain_reader;

static tw_status read_range(plain_reader *r, object_range e, char *to, tw_error *error)
{
    const dataset *d = r->dataset;
    for (const location *l = dataset_first(d, e.object); l && e.size > 0; l = dataset_next(d, l)) {
        uint64_t size = MIN(e.size, l->size - MIN(e.offset, l->size));
        if (size > 0 && (r->fd < 0 || r->file != l->file)) {
            io_close(&r->fd);
            r->file = l->file;
            TRY(d->ops->open_file(d, l->file, &r->fd, error));
        }
        file_span needed = {l->offset + e.offset, size};
        if (size > 0 && d->ops->files_are_cache) {
            TRY(d->ops->fill(d, l->file, r->fd, &needed, 1, error));
        }
        int code = size > 0 ? io_read_all(r->fd, to, size, l->offset + e.offset) : 0;
        if (code != 0) {
            return fail_errno(error, code, "cannot read");
        }
        to += size;
        e.size -= size;
        e.offset -= MIN(e.offset, l->size);
    }
    return TW_OK;
}

static tw_status read_plainly(const device_io *m, const object_range *ranges, size_t count,
                              char *to, uint64_t *size, tw_error *error)
{
    plain_reader reader = {m->objects->dataset, .fd = -1};
    tw_status status = TW_OK;
    *size = 0;
    for (const object_range *e = ranges; status == TW_OK && e < ranges + count; e++) {
        status = dataset_blame(reader.dataset, e->object,
                               read_range(&reader, *e, to + *size, error), error);
        *size += e->size;
    }
    io_close(&reader.fd);
    return status;
}

tw_status device_io_read(device_io *m, const object_range *ranges, size_t count, tw_error *error)
{
    uint64_t size = 0;
    if (m->posix && !m->stream) {
        return read_plainly(m, ranges, count, pointer_to(m->memory.address), &size, error);
    }
    if (m->posix) {
        TRY(read_plainly(m, ranges, count, m->host.host, &size, error));
        TRY(gpu_copy_to_device(m->memory.address, m->host.host, size, m->stream, error));
        return gpu_stream_sync(m->stream, error);
    }
    tw_status status = TW_OK;
    for (const object_range *e = ranges; status == TW_OK && e < ranges + count; e++) {
        status = objects_queue(m->objects, e->object, e->offset, e->size, m->memory.address + size,
                               error);
        size += e->size;
    }
    return objects_finish(m->objects, status, error);
}

/* Gives the device's bytes where the host can read them. */
static tw_status fetch(device_io *m, uint64_t start, uint64_t size, const char **bytes,
                       tw_error *error)
{
    *bytes = m->stream ? m->host.host : pointer_to(m->memory.address + start);
    return m->stream ? gpu_copy_to_host(m->host.host, m->memory.address + start, size, error)
                     : TW_OK;
}

static tw_status compare(device_io *m, uint64_t start, slice stored, tw_error *error)
{
    const char *bytes = NULL;
    TRY(fetch(m, start, stored.size, &bytes, error));
    return slice_equal(stored, (slice){bytes, stored.size})
               ? TW_OK
               : fail(error, TW_CORRUPT, "the device's bytes differ from the file's");
}

tw_status device_io_verify_read(device_io *m, const object_range *ranges, size_t count,
                                tw_error *error)
{
    uint64_t size = 0;
    char *stored = malloc(REQUEST_MAX_BYTES);
    tw_status status =
        stored ? read_plainly(m, ranges, count, stored, &size, error) : fail_memory(error);
    status = status == TW_OK ? compare(m, 0, (slice){stored, size}, error) : status;
    free(stored);
    return status;
}

static tw_status write_plainly(void *bytes, const file_run *run, tw_error *error)
{
    int code = io_write(run->fd, bytes, run->size, run->offset);
    return code ? fail_errno(error, code, "cannot write") : TW_OK;
}

tw_status device_io_write(device_io *m, const char *path, uint64_t start, uint64_t size,
                          tw_error *error)
{
    if (!m->posix) {
        tw_range whole = {0, size, pointer_to(m->memory.address + start)};
        return tw_write(m->transfer, path, &whole, 1, error);
    }
    const char *bytes = NULL;
    TRY(fetch(m, start, size, &bytes, error));
    source_payload payload = {size, .needs_named_file = true, .to_file = write_plainly,
                              .context = (void *)bytes};
    return source_of(path)->write(&(source_context){0}, path, &payload, error);
}

tw_status device_io_verify_write(device_io *m, const char *path, uint64_t start, uint64_t size,
                                 tw_error *error)
{
    int fd = -1;
    char *stored = malloc(size);
    int code = stored ? io_open(AT_FDCWD, path, O_RDONLY, &fd) : ENOMEM;
    code = code ? code : io_read_all(fd, stored, size, 0);
    tw_status status = code ? fail_errno(error, code, "cannot read %s", path)
                            : compare(m, start, (slice){stored, size}, error);
    io_close(&fd);
    free(stored);
    return status;
}

bool device_io_evict(device_io *m, const object_range *ranges, size_t count)
{
    const dataset *d = m->objects->dataset;
    bool *done = calloc(d->file_count, sizeof *done);
    bool shows = done != NULL;
    for (const object_range *e = ranges; done && e < ranges + count; e++) {
        for (const location *l = dataset_first(d, e->object); l; l = dataset_next(d, l)) {
            int fd = -1;
            if (!done[l->file] && d->ops->open_file(d, l->file, &fd, NULL) == TW_OK) {
                /* Pages that wait to be written would stay. */
                sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WRITE_AND_WAIT);
                posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
                shows &= e > ranges || !io_is_resident(fd, l->offset, l->size);
            }
            done[l->file] = true;
            io_close(&fd);
        }
    }
    free(done);
    return shows;
}

static tw_status fill_file(int fd, uint64_t size, const task *t, tw_error *error)
{
    uint64_t free_bytes = 0;
    int code = io_space(fd, &free_bytes, &(uint64_t){0});
    code = code == 0 && free_bytes < size + MIN(2 * size, SPARE_BYTES) ? ENOSPC : code;
    uint64_t *words = malloc(MIB);
    code = code || words ? code : ENOMEM;
    for (uint64_t at = 0; code == 0 && at < size && !t->cancelled; at += MIB) {
        for (size_t i = 0; i < MIB / sizeof *words; i++) {
            words[i] = mix64(at + i + 1);
        }
        code = io_write(fd, words, MIN(size - at, MIB), at);
        io_start_sync(fd, at, MIB);
    }
    free(words);
    code = code ? code : io_sync(fd);
    return code ? fail_errno(error, code, "cannot write a trial file") : task_check(t, error);
}

tw_status scratch_make(scratch *s, const char *parent, uint64_t size, const task *t,
                       tw_error *error)
{
    snprintf(s->folder, sizeof s->folder, "%s/.tensorwell-doctor-XXXXXX", parent);
    if (!mkdtemp(s->folder)) {
        s->folder[0] = '\0';
        return fail_errno(error, errno, "cannot write in %s", parent);
    }
    snprintf(s->data, sizeof s->data, "%s/data", s->folder);
    snprintf(s->written, sizeof s->written, "%s/written", s->folder);
    int fd = -1;
    int code = io_open(AT_FDCWD, s->data, O_WRONLY | O_CREAT, &fd);
    tw_status status = code ? fail_errno(error, code, "cannot write in %s", parent)
                            : fill_file(fd, size, t, error);
    io_close(&fd);
    return status;
}

void scratch_remove(scratch *s)
{
    if (s->folder[0]) {
        unlink(s->data);
        unlink(s->written);
        rmdir(s->folder);
    }
    *s = (scratch){0};
}
