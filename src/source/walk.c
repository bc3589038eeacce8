#include "source/walk.h"

#include "base/buffer.h"
#include "base/io.h"
#include "base/links.h"
#include "s3/client/client.h"
#include "store/format/url.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct walker {
    const walk *walk;
    char path[TW_KEY_BYTES];
    size_t depth;
    struct stat ancestors[WALK_DEPTH_MAX];
} walker;

/* Some of a folder's entries. A folder's name ends in '/', which sorts it as its files' paths do.
 */
typedef struct listing {
    buffer names;
    buffer starts; /* a size_t for each name */
} listing;

static bool is_same_file(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

static void name_entry(const walker *w, size_t path_size, const char *name, tw_error *about)
{
    const char *root = w->walk->root;
    error_prefix(about, "%s%s%.*s%s", root, walk_separator(root), (int)path_size, w->path, name);
}

/* Deals with an entry that cannot be walked. */
static tw_status problem(const walker *w, size_t path_size, const char *name, tw_error *cause,
                         tw_error *error)
{
    name_entry(w, path_size, name, cause);
    if (!w->walk->task) {
        /* To callers, TW_NOT_FOUND would mean that the whole folder is missing or empty. */
        cause->status = cause->status == TW_NOT_FOUND ? TW_IO : cause->status;
        return error_copy(error, cause);
    }
    task_problem(w->walk->task, cause);
    return TW_OK;
}

static tw_status add_entry(const walker *w, size_t path_size, int fd, const struct dirent *entry,
                           listing *list, tw_error *error)
{
    tw_error cause;
    unsigned type = entry->d_type;
    if (type == DT_LNK || type == DT_UNKNOWN) {
        /* A walk with a depth looks for certain names, so it leaves a dead link to its visitor. */
        struct stat info = {.st_mode = S_IFREG};
        if (fstatat(fd, entry->d_name, &info, 0) != 0 && w->walk->depth == 0) {
            error_set_errno(&cause, errno,
                            type == DT_LNK ? "cannot follow the link" : "cannot stat");
            return problem(w, path_size, entry->d_name, &cause, error);
        }
        type = IFTODT(info.st_mode);
    }
    if (type != DT_REG && type != DT_DIR) {
        error_set(&cause, TW_OK, "left out, as it is neither a file nor a folder");
        name_entry(w, path_size, entry->d_name, &cause);
        task_note(w->walk->task, &cause);
        return TW_OK;
    }
    buffer_append(&list->starts, &list->names.size, sizeof(size_t));
    buffer_append(&list->names, entry->d_name, strlen(entry->d_name));
    buffer_append(&list->names, type == DT_DIR ? "/" : "", type == DT_DIR ? 2 : 1);
    return list->starts.failed || list->names.failed ? fail_memory(error) : TW_OK;
}

static int compare_names(const void *a, const void *b, void *names)
{
    return strcmp((char *)names + *(const size_t *)a, (char *)names + *(const size_t *)b);
}

/* Reads the next entries, and sorts them. */
static tw_status read_listing(const walker *w, size_t path_size, DIR *folder, listing *list,
                              bool *more, tw_error *error)
{
    buffer_clear(&list->names);
    buffer_clear(&list->starts);
    while (*more &&
           (!w->walk->sort_limit || BUFFER_COUNT(list->starts, size_t) < w->walk->sort_limit)) {
        errno = 0;
        const struct dirent *entry = readdir(folder);
        *more = entry != NULL;
        if (!entry && errno != 0) {
            tw_error cause;
            error_set_errno(&cause, errno, "cannot list the folder");
            TRY(problem(w, path_size, "", &cause, error));
        } else if (entry && strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0) {
            TRY(add_entry(w, path_size, dirfd(folder), entry, list, error));
        }
    }
    if (list->starts.size > 0) {
        qsort_r(list->starts.data, BUFFER_COUNT(list->starts, size_t), sizeof(size_t),
                compare_names, list->names.data);
    }
    return TW_OK;
}

static tw_status enter(walker *w, int parent_fd, const char *name, size_t path_size,
                       tw_error *error);

static tw_status visit_entry(walker *w, int fd, const char *name, size_t path_size, tw_error *error)
{
    size_t size = strlen(name);
    if (path_size + size >= sizeof w->path) {
        tw_error cause;
        error_set(&cause, TW_IO, "the path is longer than %d bytes", TW_KEY_BYTES - 1);
        return problem(w, path_size, name, &cause, error);
    }
    memcpy(w->path + path_size, name, size + 1);
    if (name[size - 1] == '/') {
        if (path_size == 0 && w->walk->visit_folder) {
            w->walk->visit_folder(w->walk->context, (slice){w->path, size});
        }
        return w->depth == w->walk->depth ? TW_OK : enter(w, fd, name, path_size + size, error);
    }
    return w->walk->visit(w->walk->context, fd, name, (slice){w->path, path_size + size}, error);
}

static tw_status visit_entries(walker *w, DIR *folder, size_t path_size, tw_error *error)
{
    listing list = {0};
    tw_status status = TW_OK;
    bool is_empty = true;
    for (bool more = true; more && status == TW_OK;) {
        status = read_listing(w, path_size, folder, &list, &more, error);
        is_empty &= list.starts.size == 0;
        for (size_t i = 0; status == TW_OK && i < BUFFER_COUNT(list.starts, size_t); i++) {
            const char *name = list.names.data + BUFFER_ITEMS(list.starts, size_t)[i];
            status = visit_entry(w, dirfd(folder), name, path_size, error);
        }
    }
    if (status == TW_OK && is_empty && path_size > 0 && w->walk->visit_empty) {
        w->walk->visit_empty(w->walk->context, (slice){w->path, path_size - 1});
    }
    buffer_free(&list.names);
    buffer_free(&list.starts);
    return status;
}

/* Leaves the folder's identity at the top of the ancestors. */
static tw_status open_folder(walker *w, int parent_fd, const char *name, int *fd, tw_error *error)
{
    if (w->depth == WALK_DEPTH_MAX) {
        return fail(error, TW_IO, "folders nest deeper than %d", WALK_DEPTH_MAX);
    }
    int code = io_open(parent_fd, name, O_RDONLY | O_DIRECTORY, fd);
    code = code ? code : io_stat(*fd, &w->ancestors[w->depth]);
    if (code != 0) {
        return fail_errno(error, code, "cannot open the folder");
    }
    for (size_t i = 0; i < w->depth; i++) {
        if (is_same_file(&w->ancestors[i], &w->ancestors[w->depth])) {
            return fail(error, TW_IO, "a symbolic link loops back to a folder above it");
        }
    }
    return TW_OK;
}

static tw_status enter(walker *w, int parent_fd, const char *name, size_t path_size,
                       tw_error *error)
{
    TRY(task_check(w->walk->task, error));
    tw_error cause;
    int fd = -1;
    if (open_folder(w, parent_fd, name, &fd, &cause) != TW_OK) {
        io_close(&fd);
        return problem(w, path_size, "", &cause, error);
    }
    if (w->walk->skip && is_same_file(w->walk->skip, &w->ancestors[w->depth])) {
        io_close(&fd);
        return TW_OK;
    }
    DIR *folder = fdopendir(fd);
    if (!folder) {
        io_close(&fd);
        return fail_memory(error);
    }
    w->depth++;
    tw_status status = visit_entries(w, folder, path_size, error);
    w->depth--;
    closedir(folder);
    return status;
}

tw_status walk_folder(const walk *w, int root_fd, tw_error *error)
{
    walker state = {.walk = w};
    return enter(&state, root_fd, ".", 0, error);
}

tw_status path_check(const char *address, tw_error *error)
{
    size_t scheme = strcspn(address, ":/");
    if (strncmp(address + scheme, "://", 3) == 0) {
        const char *advice =
            s3_is_address(address) ? "; an S3 client can copy from `tensorwell serve`" : "";
        return fail(error, TW_INVALID, "%s: expected a path%s", address, advice);
    }
    return address[0] ? TW_OK : fail(error, TW_INVALID, "the path is an empty string");
}

tw_status walk_open_root(const char *path, char folder[PATH_MAX], int *fd, const char **file,
                         tw_error *error)
{
    *fd = -1;
    TRY(path_check(path, error));
    struct stat info;
    if (stat(path, &info) != 0) {
        int code = errno;
        if (code == ENOENT) {
            TRY(path_check_links(path, error));
        }
        return fail_errno(error, code, "%s", path);
    }
    if (!S_ISDIR(info.st_mode) && !S_ISREG(info.st_mode)) {
        return fail(error, TW_INVALID, "%s: neither a file nor a folder", path);
    }
    *file = S_ISREG(info.st_mode) ? basename(path) : NULL;
    snprintf(folder, PATH_MAX, "%.*s", *file ? (int)(*file - path) : PATH_MAX - 1, path);
    int code = io_open(AT_FDCWD, folder[0] ? folder : ".", O_PATH | O_DIRECTORY, fd);
    return code ? fail_errno(error, code, "%s", path) : TW_OK;
}
