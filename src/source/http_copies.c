#include "source/http_copies.h"

#include "base/fork.h"
#include "base/interrupt.h"
#include "base/io.h"
#include "base/text.h"
#include "base/warning.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

/* A smaller file is sent again for each read. */
#define COPY_MIN_BYTES (256 * KIB)
#define PLACE_ALIGN (64 * KIB) /* a multiple of any page size */
#define POLL_NS (2 * NS_PER_MS)

/* Any other state is 1 + the fork generation in which a thread is downloading the file. A parent
 * and its child may both do so, as they write the same bytes to the same place. */
#define COPY_ABSENT 0
#define COPY_PRESENT UINT32_MAX

typedef struct file_copy {
    uint64_t offset;
    uint64_t size;
    _Atomic uint32_t state;
} file_copy;

struct file_copies {
    _Atomic int fd;
    uint64_t bytes;
    char folder[PATH_MAX];
    file_copy files[];
};

tw_status file_copies_open(const dataset *d, file_copies **opened, tw_error *error)
{
    file_copies *c = *opened = calloc(1, sizeof *c + d->count * sizeof *c->files);
    if (!c) {
        return fail_memory(error);
    }
    c->fd = -1;
    const char *folder = text_variable("TMPDIR");
    snprintf(c->folder, sizeof c->folder, "%s", folder ? folder : P_tmpdir);
    for (uint64_t i = 0; i < d->count; i++) {
        c->files[i].offset = c->bytes;
        c->files[i].size = dataset_sample_bytes(d, i);
        c->bytes += align_up(c->files[i].size, PLACE_ALIGN);
    }
    return TW_OK;
}

void file_copies_close(file_copies *c)
{
    if (c) {
        io_close(&(int){c->fd});
        free(c);
    }
}

static int create_file(file_copies *c, const remote_place *p)
{
    char path[PATH_MAX + 32];
    snprintf(path, sizeof path, "%s/tensorwell-XXXXXX", c->folder);
    int fd = mkostemp(path, O_CLOEXEC);
    int code = fd < 0 ? errno : io_unlink(AT_FDCWD, path);
    if (code == 0 && ftruncate(fd, (off_t)c->bytes) != 0) {
        code = errno;
    }
    if (code == 0 && atomic_compare_exchange_strong(&c->fd, &(int){-1}, fd)) {
        warning_print("%.*s sends no ranges, so each file is kept in %s (TMPDIR) once it is read",
                      SLICE_ARG(buffer_slice(&p->label)), c->folder);
    } else {
        io_close(&fd);
    }
    return code;
}

typedef struct download {
    s3_object object;
    buffer reads;
} download;

static tw_status prepare_download(void *context, s3_call *c, tw_error *error)
{
    const download *d = context;
    c->kind = CALL_READ;
    c->reads = BUFFER_ITEMS(d->reads, object_read);
    c->read_count = BUFFER_COUNT(d->reads, object_read);
    c->object_size = d->object.size;
    buffer_set(&c->key, d->object.key);
    buffer_set(&c->etag, d->object.etag);
    return d->reads.failed ? fail_memory(error) : TW_OK;
}

static tw_status finish_download(void *context, s3_call *c, tw_status outcome, tw_error *error)
{
    return outcome;
}

static tw_status download_file(file_copies *c, const remote_access *a, const s3_fetch *f,
                               uint32_t number, tw_error *error)
{
    const file_copy *file = &c->files[number];
    download d = {0};
    TRY(f->describe(f->context, number, &d.object, error));
    int code = c->fd < 0 ? create_file(c, a->place) : 0;
    code = code ? code : io_allocate(c->fd, file->offset, file->size);
    char *to = code ? MAP_FAILED
                    : mmap(NULL, file->size, PROT_WRITE, MAP_SHARED, c->fd, (off_t)file->offset);
    if (to == MAP_FAILED) {
        return fail_errno(error, code ? code : errno,
                          "the server sends no ranges, and the file cannot be kept in %s (TMPDIR)",
                          c->folder);
    }
    for (uint64_t at = 0; at < file->size; at += GIB) {
        object_read part = {at, to + at, (uint32_t)MIN(file->size - at, GIB)};
        buffer_append(&d.reads, &part, sizeof part);
    }
    tw_status status =
        session_run(a->session, &(s3_work){1, prepare_download, finish_download, &d}, error);
    buffer_free(&d.reads);
    munmap(to, file->size);
    return status;
}

static tw_status await_file(file_copies *c, const remote_access *a, const s3_fetch *f,
                            uint32_t number, tw_error *error)
{
    file_copy *file = &c->files[number];
    uint32_t downloading = fork_generation() + 1;
    for (uint32_t state = file->state; state != COPY_PRESENT; state = file->state) {
        if (state != downloading &&
            atomic_compare_exchange_strong(&file->state, &state, downloading)) {
            tw_status status = download_file(c, a, f, number, error);
            file->state = status == TW_OK ? COPY_PRESENT : COPY_ABSENT;
            return status;
        }
        TRY(interrupter_check(a->stop, error));
        TRY(interrupt_pause(POLL_NS, error));
    }
    return TW_OK;
}

static tw_status read_copy(file_copies *c, const remote_access *a, const s3_fetch *f,
                           const object_read *r, tw_error *error)
{
    TRY(await_file(c, a, f, r->object, error));
    int code = io_read_all(c->fd, r->to, r->size, c->files[r->object].offset + r->offset);
    return code ? fail_errno(error, code, "cannot read its copy in %s", c->folder) : TW_OK;
}

static bool needs_copy(const file_copies *c, const object_read *r)
{
    uint64_t size = c->files[r->object].size;
    return size >= COPY_MIN_BYTES && r->size < size;
}

tw_status file_copies_fetch(file_copies *c, const remote_access *a, s3_fetch *f, tw_error *error)
{
    for (const object_read *r = f->reads, *end = r + f->count; r < end;) {
        s3_fetch direct = {r, 0, f->describe, f->context};
        for (; r < end && !needs_copy(c, r); r++) {
            direct.count++;
        }
        tw_status status = s3_fetch_all(a->session, &direct, error);
        f->failed = direct.failed;
        for (; status == TW_OK && r < end && needs_copy(c, r); r++) {
            status = read_copy(c, a, f, r, error);
            f->failed = status == TW_OK ? NULL : r;
        }
        TRY(status);
    }
    return TW_OK;
}
