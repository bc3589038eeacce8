/* A folder as one side of a copy.
 *
 * A file has nowhere to keep an origin but its modification time. So a copy's seconds are those of
 * its source file, or of the copying, and its nanoseconds are the origin's last nine digits. Any
 * edit of the copy changes them. */
#include "base/clock.h"
#include "base/io.h"
#include "base/links.h"
#include "base/text.h"
#include "copy/import_file.h"
#include "copy/item.h"
#include "copy/paths.h"
#include "s3/protocol/checksum.h"
#include "store/format/metadata.h"

#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#define HASH_STEP_BYTES MIB

typedef struct folder {
    int fd; /* -1 if it is missing */
    dev_t device;
} folder;

static int root_of(const place *p)
{
    return ((const folder *)p->state)->fd;
}

static tw_status open_folder(place *p, bool creates, tw_error *error)
{
    folder *f = p->state = malloc(sizeof *f);
    if (!f) {
        return fail_memory(error);
    }
    f->fd = -1;
    TRY(path_check(p->address, error));
    TRY(path_check_links(p->address, error));
    int code = creates ? io_make_folders(p->address) : 0;
    code = code ? code : io_open(AT_FDCWD, p->address, O_RDONLY | O_DIRECTORY, &f->fd);
    if (code != 0 && (creates || code != ENOENT)) {
        return fail_errno(error, code, "%s", p->address);
    }
    struct stat info = {0};
    io_stat(f->fd, &info);
    f->device = info.st_dev;
    return path_resolve(p->address, &p->root, error);
}

static void close_folder(place *p)
{
    io_close(&((folder *)p->state)->fd);
    free(p->state);
}

typedef struct lister {
    const place *place;
    listed_fn *visit;
    void *context;
} lister;

static tw_status list_file(void *context, int folder_fd, const char *name, slice path,
                           tw_error *error)
{
    const lister *l = context;
    struct stat info;
    TRY(task_check(l->place->task, error));
    if (fstatat(folder_fd, name, &info, 0) != 0) {
        tw_status status = fail_errno(error, errno, "cannot stat the file");
        place_blame(l->place, path, error);
        return status;
    }
    listed e = {path, SLICE(""), (uint64_t)info.st_size, (uint64_t)info.st_mtim.tv_nsec};
    return l->visit(l->context, &e, error);
}

static tw_status list_files(place *p, listed_fn *visit, void *context, tw_error *error)
{
    walk w = {p->address, list_file, &(lister){p, visit, context}};
    return root_of(p) < 0 ? TW_OK : walk_folder(&w, root_of(p), error);
}

/* ---- As a source ---- */

/* It leaves out the change time, which removing another link to the file changes. */
static uint64_t version_of(const struct stat *info)
{
    return mix64(mix64(mix64(info->st_ino) ^ (uint64_t)info->st_size) ^
                 (uint64_t)timespec_ns(info->st_mtim)) |
           1;
}

/* Those that a browser needs in order to show an object. */
static void guess_type(item *it)
{
    static const char *const types[][2] = {
        {".css", "text/css"},          {".csv", "text/csv"},          {".flac", "audio/flac"},
        {".gif", "image/gif"},         {".htm", "text/html"},         {".html", "text/html"},
        {".jpeg", "image/jpeg"},       {".jpg", "image/jpeg"},        {".js", "text/javascript"},
        {".json", "application/json"}, {".mp3", "audio/mpeg"},        {".mp4", "video/mp4"},
        {".pdf", "application/pdf"},   {".png", "image/png"},         {".svg", "image/svg+xml"},
        {".txt", "text/plain"},        {".wasm", "application/wasm"}, {".wav", "audio/wav"},
        {".webm", "video/webm"},       {".webp", "image/webp"},
    };
    const char *ending = strrchr(it->key, '.');
    for (size_t i = 0; ending && i < COUNT_OF(types); i++) {
        if (strcasecmp(ending, types[i][0]) == 0) {
            metadata_add(&it->metadata, ENTRY_HEADER, slice_of("Content-Type"),
                         slice_of(types[i][1]));
        }
    }
}

static tw_status describe_file(copier *c, item *it, tw_error *error)
{
    struct stat info;
    if (fstatat(root_of(c->from), it->key, &info, 0) != 0) {
        return fail_errno(error, errno, "cannot stat the file");
    }
    if ((uint64_t)info.st_size != it->size) {
        return fail(error, TW_CHANGED, "the file has changed since it was listed");
    }
    it->origin = import_origin_of(&info);
    it->version = version_of(&info);
    it->modified_s = info.st_mtim.tv_sec;
    it->mode = info.st_mode & ACCESSPERMS;
    guess_type(it);
    return TW_OK;
}

/* ---- As a destination ---- */

static long nanoseconds_for(const item *it)
{
    return (long)(it->origin % NS_PER_S);
}

static tw_status open_parent(const place *p, const item *it, bool creates, char path[TW_KEY_BYTES],
                             int *fd, char **name, tw_error *error)
{
    snprintf(path, TW_KEY_BYTES, "%.*s", SLICE_ARG(it->name));
    return path_open_parent(root_of(p), path, it->size, creates, fd, name, error);
}

/* False if it cannot be read, and then it is copied again. */
static bool hash_file(copier *c, const item *it, char digits[2 * DIGEST_BYTES])
{
    char path[TW_KEY_BYTES];
    int fd = -1;
    snprintf(path, sizeof path, "%.*s", SLICE_ARG(it->name));
    bool sound = buffer_reserve(&c->data, HASH_STEP_BYTES) &&
                 io_open(root_of(c->to), path, O_RDONLY, &fd) == 0;
    hasher h = {0};
    hasher_start(&h, CHECKSUM_MD5);
    for (uint64_t at = 0; sound && at < it->size; at += HASH_STEP_BYTES) {
        size_t size = MIN(it->size - at, HASH_STEP_BYTES);
        sound = !c->task->cancelled && io_read_all(fd, c->data.data, size, at) == 0;
        hasher_add(&h, (slice){c->data.data, size});
    }
    checksum md5 = {0};
    sound = sound && hasher_finish(&h, &md5);
    hex_encode(md5.bytes, DIGEST_BYTES, digits);
    hasher_close(&h);
    io_close(&fd);
    return sound;
}

static tw_status compare_file(copier *c, item *it, const listed *old, bool *same, tw_error *error)
{
    char digits[2 * DIGEST_BYTES];
    *same = old->origin != 0 && old->origin == (uint64_t)nanoseconds_for(it);
    /* To read a remote object in order to compare it would cost as much as to copy it. */
    bool is_cheap = etag_is_md5(slice_of(it->etag)) || !c->input.dataset->ops->is_remote;
    if (*same || !is_cheap || !hash_file(c, it, digits)) {
        return TW_OK;
    }
    return item_has_etag(c, it, (slice){digits, sizeof digits}, 0, same, error);
}

static tw_status fill_file(copier *c, item *it, int fd, tw_error *error)
{
    for (uint64_t at = 0; at < it->size; at += READ_AHEAD_MAX_BYTES) {
        slice bytes;
        TRY(item_read(c, it, at, MIN(it->size - at, READ_AHEAD_MAX_BYTES), &bytes, error));
        int code = io_write(fd, bytes.data, bytes.size, at);
        if (code != 0) {
            return fail_errno(error, code, "cannot write the file");
        }
        c->task->bytes += bytes.size;
    }
    /* Some file systems keep neither. The next `sync` then compares the bytes. */
    if (it->mode != 0) {
        fchmod(fd, it->mode);
    }
    time_t seconds = it->modified_s ? it->modified_s : time(NULL) - 1;
    futimens(fd, (struct timespec[]){{.tv_nsec = UTIME_OMIT}, {seconds, nanoseconds_for(it)}});
    return TW_OK;
}

/* The commit syncs only the file system of the place's own folder. */
static int sync_if_elsewhere(const place *p, int fd)
{
    struct stat info;
    int code = io_stat(fd, &info);
    return code || info.st_dev == ((const folder *)p->state)->device ? code
                                                                     : io_sync_file_system(fd);
}

/* A partial file never has the name, and a link is replaced rather than followed. */
static tw_status replace_file(copier *c, item *it, int folder_fd, const char *name, tw_error *error)
{
    char temporary[IO_TEMPORARY_NAME_BYTES];
    int fd = -1;
    int code = io_open_temporary(folder_fd, temporary, &fd);
    if (code != 0) {
        return fail_errno(error, code, "cannot create the file");
    }
    tw_status status = fill_file(c, it, fd, error);
    if (status == TW_OK) {
        code = io_rename(folder_fd, temporary, name);
        code = code ? code : sync_if_elsewhere(c->to, fd);
        status = code ? fail_errno(error, code, "cannot create the file") : TW_OK;
    }
    io_close(&fd);
    if (status != TW_OK) {
        io_unlink(folder_fd, temporary);
    }
    return status;
}

/* A fault of the folder's, such as a name that is too long, is no outage of the other side. */
static tw_status fail_file(copier *c, const place *p, item *it, tw_status status, tw_error *error)
{
    bool is_ours = status == TW_IO && (it->data || it->size == 0);
    return item_fail_in(c, p, it, is_ours ? TW_INVALID : status, error);
}

static tw_status write_files(copier *c, tw_error *error)
{
    for (item *it = c->items; it < c->items + c->count; it++) {
        TRY(task_check(c->task, error));
        char path[TW_KEY_BYTES];
        char *name = NULL;
        int fd = -1;
        tw_status status =
            it->failed ? TW_OK : open_parent(c->to, it, true, path, &fd, &name, error);
        it->unchanged = item_is_marker(it);
        if (status == TW_OK && !it->failed && !it->unchanged) {
            status = replace_file(c, it, fd, name, error);
        }
        io_close(&fd);
        TRY(fail_file(c, c->to, it, status, error));
    }
    return TW_OK;
}

static tw_status commit_files(place *p, tw_error *error)
{
    int code = io_sync_file_system(root_of(p));
    return code ? fail_errno(error, code, "cannot sync %s", p->address) : TW_OK;
}

/* ---- Removing ---- */

static tw_status remove_file(const item *it, int folder_fd, const char *name, tw_error *error)
{
    struct stat info;
    if (it->version && fstatat(folder_fd, name, &info, 0) == 0 &&
        version_of(&info) != it->version) {
        return fail_changed_since_copy(error);
    }
    int code = io_unlink(folder_fd, name);
    return code && code != ENOENT ? fail_errno(error, code, "cannot remove the file") : TW_OK;
}

static void remove_empty_folders(const place *p, const item *it)
{
    char path[TW_KEY_BYTES];
    snprintf(path, sizeof path, "%.*s", SLICE_ARG(it->name));
    for (char *slash = NULL; (slash = strrchr(path, '/'));) {
        *slash = '\0';
        if (unlinkat(root_of(p), path, AT_REMOVEDIR) != 0) {
            return;
        }
    }
}

static tw_status remove_files(copier *c, place *p, tw_error *error)
{
    for (item *it = c->items; it < c->items + c->count; it++) {
        TRY(task_check(c->task, error));
        char path[TW_KEY_BYTES];
        char *name = NULL;
        int fd = -1;
        tw_status status = open_parent(p, it, false, path, &fd, &name, error);
        status = status == TW_OK ? remove_file(it, fd, name, error) : status;
        io_close(&fd);
        if (status == TW_OK) {
            remove_empty_folders(p, it);
        }
        TRY(item_fail_in(c, p, it, status == TW_IO ? TW_INVALID : status, error));
    }
    return TW_OK;
}

const place_ops folder_place = {
    .prefix = "",
    .open = open_folder,
    .close = close_folder,
    .list = list_files,
    .describe = describe_file,
    .compare = compare_file,
    .write = write_files,
    .commit = commit_files,
    .remove = remove_files,
};
