/* Plain files as a source: each sample is a file of its own, with no checksum. */
#include "base/clock.h"
#include "base/io.h"
#include "base/links.h"
#include "source/kind.h"
#include "source/walk.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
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

/* ---- Folders ---- */

/* A link that cannot be followed may lead to a folder, and listing it says what is wrong. */
static bool may_be_folder(DIR *folder, const struct dirent *entry)
{
    struct stat info;
    if (entry->d_type != DT_LNK && entry->d_type != DT_UNKNOWN) {
        return entry->d_type == DT_DIR;
    }
    return fstatat(dirfd(folder), entry->d_name, &info, 0) != 0 || S_ISDIR(info.st_mode);
}

static tw_status read_entries(const source_listing *l, DIR *folder, const char *path,
                              bool *is_empty, tw_error *error)
{
    for (;;) {
        errno = 0;
        const struct dirent *entry = readdir(folder);
        if (!entry) {
            return errno ? fail_errno(error, errno, "cannot list %s", path) : TW_OK;
        }
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0) {
            char name[NAME_MAX + 2];
            bool is_folder = may_be_folder(folder, entry);
            snprintf(name, sizeof name, "%s%s", entry->d_name, is_folder ? "/" : "");
            *is_empty = false;
            TRY(l->visit(l->context, &(s3_object){slice_of(name)}, is_folder, error));
        }
    }
}

/* It lists one folder, and gives only names. */
static tw_status list(source_context *c, const char *path, source_listing *l, tw_error *error)
{
    if (!l->is_folder || !l->by_folder) {
        return fail(error, TW_INVALID, "%s: expected an address like tw://bucket/key", path);
    }
    TRY(path_check(path, error));
    DIR *folder = opendir(path);
    if (!folder && errno != ENOENT) {
        return fail_errno(error, errno, "cannot list %s", path);
    }
    bool is_empty = true;
    if (folder) {
        tw_status status = read_entries(l, folder, path, &is_empty, error);
        closedir(folder);
        TRY(status);
    }
    return is_empty ? path_check_links(path, error) : TW_OK;
}

/* ---- Changes ---- */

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

static tw_status replace_file(const char *path, const source_payload *payload, tw_error *error)
{
    struct stat old;
    const char *name = basename(path);
    if (!name[0] || (stat(path, &old) == 0 && !S_ISREG(old.st_mode))) {
        return fail(error, TW_INVALID, "this is a folder or a device; name a file");
    }
    char folder[PATH_MAX];
    char temporary[IO_TEMPORARY_NAME_BYTES] = "";
    snprintf(folder, sizeof folder, "%.*s.", (int)(name - path), path);
    file_run run = {.size = payload->size, .fd = -1};
    int folder_fd = -1;
    int code = io_open(AT_FDCWD, folder, O_PATH | O_DIRECTORY, &folder_fd);
    if (code == 0 && (payload->needs_named_file || !io_open_unnamed(folder_fd, &run.fd))) {
        code = io_open_temporary(folder_fd, temporary, &run.fd);
    }
    if (code != 0) {
        io_close(&folder_fd);
        return fail_errno(error, code, "cannot create the file");
    }
    tw_status status = payload->to_file(payload->context, &run, error);
    if (status == TW_OK && (code = put_in_place(folder_fd, temporary, run.fd, name)) != 0) {
        status = fail_errno(error, code, "cannot save the file");
    }
    if (status != TW_OK) {
        io_unlink(folder_fd, temporary);
    }
    io_close(&run.fd);
    io_close(&folder_fd);
    return status;
}

static tw_status write_file(source_context *c, const char *path, const source_payload *payload,
                            tw_error *error)
{
    TRY(path_check(path, error));
    return source_blame(replace_file(path, payload, error), "", path, error);
}

static tw_status remove_file(source_context *c, const char *path, tw_error *error)
{
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%.*s.", (int)(basename(path) - path), path);
    int code = io_unlink(AT_FDCWD, path);
    code = code ? code : io_sync_folder(AT_FDCWD, folder);
    if (code == ENOENT) {
        return path_check_links(path, error);
    }
    return code ? fail_errno(error, code, "cannot remove %s", path) : TW_OK;
}

const source_ops files_source = {
    .prefix = "",
    .is_file_tree = true,
    .open = open_dataset,
    .list = list,
    .write = write_file,
    .remove = remove_file,
};
