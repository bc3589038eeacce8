#include "copy/import_file.h"

#include "base/clock.h"
#include "base/io.h"
#include "store/format/etag.h"
#include "store/read/list.h"
#include "store/read/reader.h"

#include <errno.h>

#define ATTEMPTS 3

/* A file's times come from a clock that ticks at least this often, unless the file system keeps
 * only whole seconds, or pairs of them. */
#define TICK_NS (20 * NS_PER_MS)
#define COARSE_TICK_NS (2 * NS_PER_S + TICK_NS)

typedef struct source_file {
    importer *importer;
    int fd;
    uint64_t size;
    uint64_t stamp;
} source_file;

static tw_status source_fail(importer *im, int code, const char *action, tw_error *error)
{
    im->source_failed = true;
    if (code == ENODATA) {
        return fail(error, TW_CHANGED,
                    "the file kept changing while it was read; import again once it is complete");
    }
    return fail_errno(error, code, "cannot %s the file", action);
}

static tw_status read_bytes(importer *im, const source_file *file, uint64_t offset, size_t size,
                            tw_error *error)
{
    TRY(task_check(im->task, error));
    buffer_clear(&im->data);
    if (!buffer_extend(&im->data, size)) {
        return fail_memory(error);
    }
    int code = io_read_all(file->fd, im->data.data, size, offset);
    return code ? source_fail(im, code, "read", error) : TW_OK;
}

static tw_status check_unchanged(importer *im, const source_file *file, tw_error *error)
{
    struct stat info;
    int code = io_stat(file->fd, &info);
    code = code == 0 && io_stamp(&info) != file->stamp ? ENODATA : code;
    return code ? source_fail(im, code, "stat", error) : TW_OK;
}

static tw_status read_file(void *context, uint64_t offset, size_t size, slice *bytes,
                           tw_error *error)
{
    const source_file *file = context;
    TRY(read_bytes(file->importer, file, offset, size, error));
    *bytes = buffer_slice(&file->importer->data);
    return offset + size == file->size ? check_unchanged(file->importer, file, error) : TW_OK;
}

typedef struct comparison {
    importer *importer;
    const source_file *file;
    uint64_t matched;
} comparison;

static tw_status compare_bytes(void *context, slice stored, tw_error *error)
{
    comparison *c = context;
    TRY(read_bytes(c->importer, c->file, c->matched, stored.size, error));
    if (!slice_equal(stored, buffer_slice(&c->importer->data))) {
        return TW_CHANGED;
    }
    c->matched += stored.size;
    return TW_OK;
}

static tw_status note_extents(void *context, const object *o, tw_error *error)
{
    buffer_append(context, o->extents.data, o->extents.size);
    return TW_OK;
}

/* Block checksums cannot tell: a record that ends in its own CRC32C leaves them the same whatever
 * it holds. A failure here only means a new copy, so the segments need no pin. */
static bool has_same_bytes(importer *im, const source_file *file, url name)
{
    buffer extents = {0};
    reader r = {.store = im->store};
    comparison c = {im, file, 0};
    tw_status status = list_at_once(im->store, name, true, note_extents, &extents, NULL);
    slice rest = buffer_slice(&extents);
    for (extent e; status == TW_OK && extent_next(&rest, &e);) {
        status = reader_read(&r, &e, compare_bytes, &c, NULL);
    }
    reader_close(&r);
    buffer_free(&extents);
    bool same =
        status == TW_OK && c.matched == file->size && check_unchanged(im, file, NULL) == TW_OK;
    im->source_failed = false;
    return same;
}

uint64_t import_origin_of(const struct stat *info)
{
    /* A file that was written just now could change again and keep its stamp. */
    int64_t tick_ns = info->st_ctim.tv_nsec == 0 ? COARSE_TICK_NS : TICK_NS;
    bool settled = clock_ns(CLOCK_REALTIME) - timespec_ns(info->st_ctim) > tick_ns;
    return settled ? io_stamp(info) : 0;
}

static tw_status import_open_file(importer *im, int fd, url name, const existing *old,
                                  bool *unchanged, tw_error *error)
{
    struct stat info;
    int code = io_stat(fd, &info);
    if (code != 0 || !S_ISREG(info.st_mode)) {
        return source_fail(im, code ? code : ENODATA, "stat", error);
    }
    source_file file = {im, fd, (uint64_t)info.st_size, io_stamp(&info)};
    im->file_bytes = file.size;
    uint64_t origin = import_origin_of(&info);
    *unchanged = file.size > ETAG_MD5_MAX_BYTES && old->found && old->size == file.size &&
                 has_same_bytes(im, &file, name);
    import_source source = {file.size, origin, read_file, &file};
    return *unchanged ? TW_OK : import_object(im, &source, name, old, unchanged, error);
}

tw_status import_file(importer *im, int folder_fd, const char *path, url name, const existing *old,
                      bool *unchanged, tw_error *error)
{
    /* The stamp spares reading a file that nobody has touched. Any other is judged by its bytes. */
    struct stat info;
    *unchanged =
        old->found && fstatat(folder_fd, path, &info, 0) == 0 && io_stamp(&info) == old->origin;
    im->file_bytes = old->size;
    tw_status status = *unchanged ? TW_OK : TW_CHANGED;
    for (int attempt = 0; attempt < ATTEMPTS && status == TW_CHANGED; attempt++) {
        im->source_failed = false;
        int fd = -1;
        int code = io_open(folder_fd, path, O_RDONLY, &fd);
        status = code ? source_fail(im, code, "open", error)
                      : import_open_file(im, fd, name, old, unchanged, error);
        io_close(&fd);
    }
    return status;
}
