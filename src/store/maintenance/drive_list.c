#include "store/maintenance/drive_list.h"

#include "store/segments.h"

#include <stdio.h>
#include <unistd.h>

tw_status drives_of_store(const tw_store *store, buffer *all, tw_error *error)
{
    if (store_is_remote(store)) {
        return fail(error, TW_UNSUPPORTED,
                    "%s: this store keeps its segments in S3, so it has no drives", store->name);
    }
    buffer_clear(all);
    int code = drives_list(store->folder_fd, all);
    return code ? fail_errno(error, code, "cannot list %s/" DRIVES_NAME, store->folder) : TW_OK;
}

const char *drive_shown_folder(const tw_store *store, const drive *d, char folder[PATH_MAX])
{
    return drive_is_home(d) ? strcpy(folder, store->folder) // NOLINT(*insecureAPI*)
                            : drive_folder(store->folder_fd, d, folder);
}

bool drive_has_segment(const tw_store *store, uint32_t segment, const drive *d)
{
    return strcmp(drive_of_segment(store->folder_fd, segment).id, d->id) == 0;
}

void drive_own_folder(const char *folder, const drive *d, char path[PATH_MAX + 32])
{
    snprintf(path, PATH_MAX + 32, "%s/" DRIVE_FOLDER_PREFIX "%s", folder, d->id);
}

const drive *drives_find(const tw_store *store, const buffer *all, const char *folder)
{
    for (size_t i = 0; i < BUFFER_COUNT(*all, drive); i++) {
        const drive *d = &BUFFER_ITEMS(*all, drive)[i];
        char path[PATH_MAX + 32];
        drive_own_folder(folder, d, path);
        if (access(path, F_OK) == 0 || strcmp(drive_shown_folder(store, d, path), folder) == 0) {
            return d;
        }
    }
    return NULL;
}

static void count_segment(const tw_store *store, uint32_t id, buffer *found)
{
    drive on = drive_of_segment(store->folder_fd, id);
    struct stat info = {0};
    segment_stat(store, id, &info, NULL);
    for (size_t i = 0; i < BUFFER_COUNT(*found, drive_usage); i++) {
        drive_usage *u = &BUFFER_ITEMS(*found, drive_usage)[i];
        if (strcmp(u->drive.id, on.id) == 0) {
            u->segments++;
            u->bytes += (uint64_t)info.st_size;
        }
    }
}

tw_status store_list_drives(tw_store *store, buffer *found, tw_error *error)
{
    buffer all = {0};
    buffer ids = {0};
    tw_status status = drives_of_store(store, &all, error);
    for (size_t i = 0; status == TW_OK && i < BUFFER_COUNT(all, drive); i++) {
        drive_usage usage = {BUFFER_ITEMS(all, drive)[i]};
        drive_shown_folder(store, &usage.drive, usage.folder);
        buffer_append(found, &usage, sizeof usage);
    }
    if (status == TW_OK) {
        status = found->failed ? fail_memory(error) : store_segment_files(store, &ids, error);
    }
    for (size_t i = 0; status == TW_OK && i < BUFFER_COUNT(ids, uint32_t); i++) {
        count_segment(store, BUFFER_ITEMS(ids, uint32_t)[i], found);
    }
    buffer_free(&all);
    buffer_free(&ids);
    return status;
}
