#include "source/files.h"

#include "base/clock.h"
#include "base/io.h"
#include "source/walk.h"

#include <errno.h>
#include <stdlib.h>

typedef struct files {
    int folder_fd;
    char folder[PATH_MAX];
} files;

/* Kept in a location's `crc`. It leaves out the change time, so a chmod does not end a run. */
static uint32_t version_of(const struct stat *info)
{
    return (uint32_t)mix64(mix64((uint64_t)info->st_size) ^ (uint64_t)timespec_ns(info->st_mtim));
}

static tw_status fail_changed(const dataset *d, uint32_t file, bool cut_short, tw_error *error)
{
    return fail(error, TW_CHANGED, "the file has changed since it was listed");
}

static tw_status open_file(const dataset *d, uint32_t file, int *fd, tw_error *error)
{
    char key[TW_KEY_BYTES];
    TRY(keys_get(d->keys, file, key, error));
    int code = io_open(((const files *)d->state)->folder_fd, key, O_RDONLY, fd);
    return code ? fail_errno(error, code, "cannot open the file") : TW_OK;
}

static tw_status check_file(const dataset *d, uint32_t file, int fd, tw_error *error)
{
    struct stat info;
    int code = io_stat(fd, &info);
    if (code != 0) {
        return fail_errno(error, code, "cannot stat the file");
    }
    return version_of(&info) == dataset_first(d, file)->crc ? TW_OK
                                                            : fail_changed(d, file, false, error);
}

static void name_key(const dataset *d, const char *key, tw_error *error)
{
    const char *folder = ((const files *)d->state)->folder;
    error_prefix(error, "%s%s%s", folder, walk_separator(folder), key);
}

static void close_files(dataset *d)
{
    io_close(&((files *)d->state)->folder_fd);
    free(d->state);
}

static const dataset_ops files_ops = {
    .name = "files",
    .open_file = open_file,
    .check_file = check_file,
    .fail_file = fail_changed,
    .name_key = name_key,
    .close = close_files,
};

typedef struct lister {
    dataset *dataset;
    const dataset_request *request;
} lister;

static tw_status add_file(void *context, int folder_fd, const char *name, slice path,
                          tw_error *error)
{
    const lister *l = context;
    dataset *d = l->dataset;
    struct stat info;
    if (!dataset_wants(d, l->request, path, false)) {
        return TW_OK;
    }
    if (fstatat(folder_fd, name, &info, 0) != 0) {
        if (errno == ENOENT && l->request->depth > 0) {
            return TW_OK;
        }
        tw_status status = fail_errno(error, errno, "cannot stat the file");
        name_key(d, path.data, error);
        return status;
    }
    /* A copy of the folder on another machine has other times, and is the same dataset. */
    TRY(dataset_add_sample(d, l->request, path, 0, error));
    location first = {.file = d->file_count++, .crc = version_of(&info)};
    return dataset_add_whole_file(d, first, (uint64_t)info.st_size, error);
}

/* As a bucket's marker does, this shows a folder that is empty. */
static void show_folder(void *context, slice path)
{
    const dataset_request *request = ((const lister *)context)->request;
    request->unselected(request->context, path, false);
}

static tw_status open_dataset(dataset *d, const dataset_request *request, tw_error *error)
{
    const char *address = request->address;
    files *state = malloc(sizeof *state);
    if (!state) {
        return fail_memory(error);
    }
    d->ops = &files_ops;
    d->state = state;
    const char *file = NULL;
    TRY(walk_open_root(address, state->folder, &state->folder_fd, &file, error));
    lister l = {d, request};
    if (file) {
        dataset_take_one(d, slice_of(file));
        return add_file(&l, state->folder_fd, file, slice_of(file), error);
    }
    if (request->one_object) {
        return fail(error, TW_INVALID, "%s: this is a folder, not a file", address);
    }
    walk w = {address, add_file, &l, .depth = request->depth};
    w.visit_folder = request->unselected ? show_folder : NULL;
    TRY(walk_folder(&w, state->folder_fd, error));
    return d->count > 0 ? TW_OK : fail(error, TW_NOT_FOUND, "%s: the folder has no files", address);
}

const source_ops files_source = {
    .prefix = "",
    .is_file_tree = true,
    .open = open_dataset,
};
