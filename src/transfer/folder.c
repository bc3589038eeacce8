/* Listing and removing, wherever an address points. */
#include "base/io.h"
#include "base/links.h"
#include "s3/client/change.h"
#include "s3/client/listing.h"
#include "source/walk.h"
#include "store/format/url.h"
#include "store/maintenance/prune.h"
#include "store/read/list.h"
#include "transfer/transfer.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>

typedef struct lister {
    buffer *names;
    size_t prefix_size;
    interrupter stop;
} lister;

static tw_status add_name(const lister *l, slice name, bool add_slash, tw_error *error)
{
    if (name.size > 0) {
        buffer_add(l->names, name);
        buffer_append(l->names, add_slash ? "/" : "", add_slash ? 2 : 1);
    }
    return l->names->failed ? fail_memory(error) : interrupter_check(l->stop, error);
}

/* A link that cannot be followed may lead to a folder, and listing it says what is wrong. */
static bool may_be_folder(DIR *folder, const struct dirent *entry)
{
    struct stat info;
    if (entry->d_type != DT_LNK && entry->d_type != DT_UNKNOWN) {
        return entry->d_type == DT_DIR;
    }
    return fstatat(dirfd(folder), entry->d_name, &info, 0) != 0 || S_ISDIR(info.st_mode);
}

static tw_status read_entries(const lister *l, DIR *folder, const char *path, tw_error *error)
{
    for (;;) {
        errno = 0;
        const struct dirent *entry = readdir(folder);
        if (!entry) {
            return errno ? fail_errno(error, errno, "cannot list %s", path) : TW_OK;
        }
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0) {
            TRY(add_name(l, slice_of(entry->d_name), may_be_folder(folder, entry), error));
        }
    }
}

static tw_status list_files(const lister *l, const char *path, tw_error *error)
{
    TRY(path_check(path, error));
    DIR *folder = opendir(path);
    if (!folder && errno == ENOENT) {
        return path_check_links(path, error);
    }
    if (!folder) {
        return fail_errno(error, errno, "cannot list %s", path);
    }
    tw_status status = read_entries(l, folder, path, error);
    closedir(folder);
    return status == TW_OK && l->names->size == 0 ? path_check_links(path, error) : status;
}

static tw_status add_remote(void *context, const s3_object *o, bool is_folder, tw_error *error)
{
    const lister *l = context;
    return add_name(l, slice_from(o->key, MIN(l->prefix_size, o->key.size)), false, error);
}

static tw_status list_remote(lister *l, const char *address, tw_error *error)
{
    s3_client *client = NULL;
    s3_session *session = NULL;
    slice key;
    TRY(s3_open(address, &client, &key, error));
    tw_status status = key_check(key, error);
    if (status == TW_OK && !client->bucket[0]) {
        status = fail(error, TW_INVALID, "expected an address like s3://bucket/prefix");
    }
    if (status == TW_OK) {
        status = session_open(client, 1, l->stop, &session, error);
    }
    if (status == TW_OK) {
        char folder[KEY_MAX_BYTES + 1];
        slice prefix = key_as_folder(key, folder);
        l->prefix_size = prefix.size;
        status = s3_list(session, prefix, true, add_remote, l, error);
    }
    session_close(session);
    s3_close(client);
    if (status != TW_OK) {
        error_prefix(error, "cannot list %s", address);
    }
    return status;
}

static tw_status add_page(void *context, page *p, tw_error *error)
{
    const lister *l = context;
    for (const object *o = p->objects; o < p->objects + p->count; o++) {
        if (p->skip.size > 0 && slice_starts_with(o->key, p->skip)) {
            continue;
        }
        slice name = slice_from(o->key, l->prefix_size);
        const char *slash = memchr(name.data, '/', name.size);
        p->skip = (slice){0};
        if (slash) {
            name.size = (size_t)(slash + 1 - name.data);
            p->skip = (slice){o->key.data, l->prefix_size + name.size};
        }
        TRY(add_name(l, name, false, error));
    }
    return TW_OK;
}

static tw_status list_stored(lister *l, const char *store_folder, const char *address,
                             tw_error *error)
{
    url under;
    char folder[KEY_MAX_BYTES + 1];
    TRY(url_parse(address, &under, error));
    under.key = key_as_folder(under.key, folder);
    l->prefix_size = under.key.size;
    tw_store *store = NULL;
    tw_status status = tw_store_open(store_folder, NULL, &store, error);
    if (status == TW_OK) {
        status = list_pages(store, under, add_page, l, error);
    }
    tw_store_close(store);
    /* A store says this only once it has seen that it, or the bucket, has not been made. */
    if (status == TW_OK || status == TW_NOT_FOUND) {
        return TW_OK;
    }
    error_prefix(error, "cannot list %s", address);
    return status;
}

tw_status transfer_list(tw_transfer *t, const char *address, buffer *names, tw_error *error)
{
    lister l = {names, .stop = {engine_is_cancelled, &t->engine}};
    if (url_is_stored(address)) {
        return list_stored(&l, t->store_folder, address, error);
    }
    return s3_is_address(address) ? list_remote(&l, address, error)
                                  : list_files(&l, address, error);
}

static tw_status remove_file(const char *path, tw_error *error)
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

static tw_status remove_remote(tw_transfer *t, const char *address, tw_error *error)
{
    s3_client *client = NULL;
    s3_session *session = NULL;
    slice key;
    TRY(s3_open_object(address, &client, &key, error));
    tw_status status =
        session_open(client, 1, (interrupter){engine_is_cancelled, &t->engine}, &session, error);
    status = status == TW_OK ? s3_delete(session, key, error) : status;
    session_close(session);
    s3_close(client);
    if (status != TW_OK) {
        error_prefix(error, "cannot remove %s", address);
    }
    return status;
}

tw_status transfer_remove(tw_transfer *t, const char *address, tw_error *error)
{
    if (!url_is_stored(address)) {
        return s3_is_address(address) ? remove_remote(t, address, error)
                                      : remove_file(address, error);
    }
    TRY(transfer_open_writer(t, error));
    return store_prune(t->store, address, error);
}

tw_status transfer_sweep_store(tw_transfer *t, tw_error *error)
{
    return store_sweep(t->store_folder, error);
}
