#include "store/local/files.h"

#include "base/io.h"
#include "store/catalog/reserve.h"
#include "store/drives.h"
#include "store/locks.h"
#include "store/permissions.h"
#include "store/segments.h"

#include <unistd.h>

typedef struct registration {
    const tw_store *store;
    int locks_fd;
    uint32_t id;
} registration;

static tw_status register_unused_id(void *context, catalog *c, tw_error *error)
{
    registration *r = context;
    for (;;) {
        r->id = 0;
        TRY(catalog_add_segment(c, &r->id, error));
        char path[SEGMENT_PATH_BYTES];
        segment_path(r->id, path);
        /* A link to a drive that is missing takes the id too. */
        int code = faccessat(r->store->folder_fd, path, F_OK, AT_SYMLINK_NOFOLLOW) ? errno : 0;
        if (code == ENOENT) {
            /* The lock comes before the commit, so compaction never sees the row without it. */
            return lock_shared(r->locks_fd, LOCK_WRITING(r->id), 1, error);
        }
        if (code != 0) {
            return fail_errno(error, code, "%s/%s", r->store->folder, path);
        }
        /* A catalog from a backup does not know the latest files. A row would make one seem dead.
         */
        TRY(catalog_drop_segment(c, r->id, error));
    }
}

/* The link comes first, so that emptying the drive either finds it and waits for this writer, or
 * has begun early enough for the look that follows to notice. */
static int create_on(const tw_store *store, const drive *d, uint32_t id, int *fd)
{
    int folder_fd = store->folder_fd;
    char name[SEGMENT_PATH_BYTES];
    char path[DRIVE_PATH_BYTES];
    segment_path(id, name);
    int code = drive_link_segment(folder_fd, d, id, name);
    if (code != 0) {
        return code;
    }
    code = drive_of_segment(folder_fd, id).state == DRIVE_ACTIVE ? 0 : ENODEV;
    /* Whoever added the drive may have died before the way to it was durable. */
    code = code ? code : io_sync_folder(folder_fd, DRIVES_NAME);
    code = code
               ? code
               : io_open(folder_fd, drive_segment_path(d, id, path), O_RDWR | O_CREAT | O_EXCL, fd);
    if (code != 0) {
        io_unlink(folder_fd, name);
        return code;
    }
    store_grant_group(store, path);
    code = io_sync_folder(folder_fd, drive_path(d, NULL, path));
    if (code != 0) {
        io_close(fd);
        drives_unlink_segment(folder_fd, id);
    }
    return code;
}

/* A drive that takes no file is passed over. Leaves `*fd` as -1 if the choice is the store's own
 * folder, which is also the last resort. */
static void create_on_any(const tw_store *store, uint32_t id, int *fd)
{
    buffer all = {0};
    *fd = -1;
    drives_list(store->folder_fd, &all);
    for (const drive *d; (d = drives_choose(&all, id, store->segment_bytes)) && !drive_is_home(d) &&
                         create_on(store, d, id, fd) != 0;) {
        BUFFER_ITEMS(all, drive)[d - BUFFER_ITEMS(all, drive)].state = DRIVE_MISSING;
    }
    buffer_free(&all);
}

static tw_status create(tw_store *store, int locks_fd, uint32_t *id, int *fd, tw_error *error)
{
    int code = reserve_fill(store->folder);
    if (code != 0) {
        return fail_errno(error, code, "%s", store->folder);
    }
    registration r = {store, locks_fd};
    TRY(store_change(store, register_unused_id, &r, error));
    *id = r.id;
    create_on_any(store, *id, fd);
    if (*fd < 0) {
        TRY(segment_create_file(store, *id, fd, error));
    }
    char path[SEGMENT_PATH_BYTES];
    segment_path(*id, path);
    store_grant_group(store, path);
    store_grant_group(store, RESERVE_NAME);
    return TW_OK;
}

/* A row whose file is missing is left out, since its drive may come back. So is a file on a foreign
 * drive, which another store may need. */
static tw_status add_file(const tw_store *store, uint32_t id, buffer *found, tw_error *error)
{
    if (drive_of_segment(store->folder_fd, id).state == DRIVE_FOREIGN) {
        return TW_OK;
    }
    struct stat info;
    tw_error cause;
    tw_status status = segment_stat(store, id, &info, &cause);
    if (status != TW_OK) {
        return status == TW_NOT_FOUND ? TW_OK : error_copy(error, &cause);
    }
    buffer_append(found, &(segment_row){id, (uint64_t)info.st_size}, sizeof(segment_row));
    return found->failed ? fail_memory(error) : TW_OK;
}

static tw_status list(const tw_store *store, catalog *c, buffer *found, uint64_t *being_written,
                      tw_error *error)
{
    buffer ids = {0};
    tw_status status = catalog_segments(c, &ids, error);
    for (size_t i = 0; status == TW_OK && i < BUFFER_COUNT(ids, uint32_t); i++) {
        uint32_t id = BUFFER_ITEMS(ids, uint32_t)[i];
        if (lock_is_held(store->locks_fd, LOCK_WRITING(id))) {
            ++*being_written;
        } else {
            status = add_file(store, id, found, error);
        }
    }
    buffer_free(&ids);
    return status;
}

static tw_status find_any(const tw_store *store, bool *any, tw_error *error)
{
    buffer ids = {0};
    tw_status status = store_segment_files(store, &ids, error);
    *any = ids.size > 0;
    buffer_free(&ids);
    return status;
}

/* The caller has removed the files. The rows go only once that is durable, so that no file is ever
 * forgotten. */
static tw_status retire(const tw_store *store, catalog *c, slice ids, tw_error *error)
{
    int code = io_sync_folder(store->folder_fd, SEGMENTS_NAME);
    if (code != 0) {
        return fail_errno(error, code, "cannot sync %s/" SEGMENTS_NAME, store->folder);
    }
    for (size_t i = 0; i < BUFFER_COUNT(ids, uint32_t); i++) {
        TRY(catalog_drop_segment(c, BUFFER_ITEMS(ids, const uint32_t)[i], error));
    }
    return TW_OK;
}

const segment_ops local_segments = {
    .max_bytes = GIB,
    .create = create,
    .open = segment_open_whole,
    .list = list,
    .find_any = find_any,
    .retire = retire,
};
