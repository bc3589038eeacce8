#include "store/maintenance/drive_tidy.h"

#include "base/io.h"
#include "store/maintenance/drive_list.h"
#include "store/segments.h"

static int tidy_file(const tw_store *store, const drive *d, uint32_t id, bool exclusive)
{
    char name[SEGMENT_PATH_BYTES];
    char own[DRIVE_PATH_BYTES];
    struct stat named;
    struct stat file;
    segment_path(id, name);
    if (fstatat(store->folder_fd, name, &named, AT_SYMLINK_NOFOLLOW) != 0) {
        int code = errno == ENOENT ? drive_link_segment(store->folder_fd, d, id, name) : errno;
        return code == EEXIST ? 0 : code;
    }
    /* The name may have been pointed elsewhere by a move that was killed before its sync. */
    bool is_leftover = exclusive && !drive_has_segment(store, id, d) &&
                       fstatat(store->folder_fd, name, &named, 0) == 0 &&
                       fstatat(store->folder_fd, drive_segment_path(d, id, own), &file, 0) == 0 &&
                       named.st_size == file.st_size &&
                       (named.st_ino != file.st_ino || named.st_dev != file.st_dev);
    int code = is_leftover ? io_sync_folder(store->folder_fd, SEGMENTS_NAME) : 0;
    return is_leftover && code == 0 ? io_unlink(store->folder_fd, own) : code;
}

static int tidy_drive(const tw_store *store, const drive *d, bool exclusive)
{
    char path[DRIVE_PATH_BYTES];
    buffer ids = {0};
    if (exclusive) {
        io_unlink(store->folder_fd, drive_path(d, INCOMING_NAME, path));
    }
    int code = drive_is_home(d)
                   ? 0
                   : drives_list_segments(store->folder_fd, drive_path(d, NULL, path), &ids);
    for (size_t i = 0; code == 0 && i < BUFFER_COUNT(ids, uint32_t); i++) {
        code = tidy_file(store, d, BUFFER_ITEMS(ids, uint32_t)[i], exclusive);
    }
    buffer_free(&ids);
    return code;
}

tw_status drives_tidy(const tw_store *store, bool exclusive, tw_error *error)
{
    if (store_is_remote(store) || drives_stamp(store->folder_fd) == 0) {
        return TW_OK;
    }
    buffer all = {0};
    tw_status status = drives_of_store(store, &all, error);
    for (size_t i = 0; status == TW_OK && i < BUFFER_COUNT(all, drive); i++) {
        const drive *d = &BUFFER_ITEMS(all, drive)[i];
        char folder[PATH_MAX];
        int code = d->state <= DRIVE_LEAVING ? tidy_drive(store, d, exclusive) : 0;
        if (code != 0) {
            status = fail_errno(error, code, "the drive %s", drive_shown_folder(store, d, folder));
        }
    }
    buffer_free(&all);
    return status;
}
