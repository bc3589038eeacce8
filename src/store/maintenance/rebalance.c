/* A segment moves under LOCK_COMPACT, once no writer holds it: copy, sync, point its name at the
 * copy, sync, and unlink the old file. Its id and its bytes stay the same, so readers need not
 * know. A crash leaves at most a second copy, which the name does not lead to. */
#include "store/maintenance/rebalance.h"

#include "base/clock.h"
#include "base/io.h"
#include "store/locks.h"
#include "store/permissions.h"
#include "store/segments.h"

#include <dirent.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define INCOMING_NAME "incoming"
#define COPY_BYTES MIB
#define POLL_NS (100 * NS_PER_MS)
/* A server lets go of its segments within a few seconds. */
#define WRITERS_PATIENCE_NS (20 * NS_PER_S)

static tw_status list(const tw_store *store, buffer *all, tw_error *error)
{
    if (store_is_remote(store)) {
        return fail(error, TW_UNSUPPORTED,
                    "%s: this store keeps its segments in S3, so it has no drives", store->name);
    }
    buffer_clear(all);
    int code = drives_list(store->folder_fd, all);
    return code ? fail_errno(error, code, "cannot list %s/" DRIVES_NAME, store->folder) : TW_OK;
}

static const char *folder_of(const tw_store *store, const drive *d, char folder[PATH_MAX])
{
    return drive_is_home(d) ? strcpy(folder, store->folder) // NOLINT(*insecureAPI*)
                            : drive_folder(store->folder_fd, d, folder);
}

static bool is_on(const tw_store *store, uint32_t segment, const drive *d)
{
    return strcmp(drive_of_segment(store->folder_fd, segment).id, d->id) == 0;
}

static int make_empty_file(const tw_store *store, const char *path)
{
    int fd = -1;
    int code = io_open(store->folder_fd, path, O_WRONLY | O_CREAT | O_NOFOLLOW, &fd);
    io_close(&fd);
    return code;
}

/* ---- Listing ---- */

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
    tw_status status = list(store, &all, error);
    for (size_t i = 0; status == TW_OK && i < BUFFER_COUNT(all, drive); i++) {
        drive_usage usage = {BUFFER_ITEMS(all, drive)[i]};
        folder_of(store, &usage.drive, usage.folder);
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

/* ---- Tidying ---- */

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
    bool is_leftover = exclusive && !is_on(store, id, d) &&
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
    tw_status status = list(store, &all, error);
    for (size_t i = 0; status == TW_OK && i < BUFFER_COUNT(all, drive); i++) {
        const drive *d = &BUFFER_ITEMS(all, drive)[i];
        char folder[PATH_MAX];
        int code = d->state <= DRIVE_LEAVING ? tidy_drive(store, d, exclusive) : 0;
        if (code != 0) {
            status = fail_errno(error, code, "the drive %s", folder_of(store, d, folder));
        }
    }
    buffer_free(&all);
    return status;
}

/* ---- Adding ---- */

static void name_on_drive(const char *folder, const drive *d, char path[PATH_MAX + 32])
{
    snprintf(path, PATH_MAX + 32, "%s/" DRIVE_FOLDER_PREFIX "%s", folder, d->id);
}

/* Finds the drive by the folder that it was added as, or by what that folder holds. */
static const drive *find_drive(const tw_store *store, const buffer *all, const char *folder)
{
    for (size_t i = 0; i < BUFFER_COUNT(*all, drive); i++) {
        const drive *d = &BUFFER_ITEMS(*all, drive)[i];
        char path[PATH_MAX + 32];
        name_on_drive(folder, d, path);
        if (access(path, F_OK) == 0 || strcmp(folder_of(store, d, path), folder) == 0) {
            return d;
        }
    }
    return NULL;
}

/* A drive has one owner. */
static int remove_owners(const char *path)
{
    struct dirent **entries = NULL;
    int fd = -1;
    int code = io_open(AT_FDCWD, path, O_RDONLY | O_DIRECTORY, &fd);
    int count = code ? 0 : scandirat(fd, ".", &entries, NULL, NULL);
    code = count < 0 ? errno : code;
    for (int i = 0; i < count; i++) {
        if (code == 0 && slice_starts_with(slice_of(entries[i]->d_name), slice_of("owner-"))) {
            code = io_unlink(fd, entries[i]->d_name);
        }
        free(entries[i]);
    }
    free(entries);
    io_close(&fd);
    return code;
}

static int link_drive(const tw_store *store, const drive *d, const char *folder, bool is_new)
{
    int fd = store->folder_fd;
    char target[PATH_MAX + 32];
    char path[DRIVE_PATH_BYTES];
    name_on_drive(folder, d, target);
    int code = is_new ? io_make_folder(AT_FDCWD, target) : remove_owners(target);
    code = code ? code : io_make_durable_folders(target);
    io_unlink(fd, DRIVES_NAME "/" INCOMING_NAME);
    if (code == 0 && symlinkat(target, fd, DRIVES_NAME "/" INCOMING_NAME) != 0) {
        code = errno;
    }
    snprintf(path, sizeof path, DRIVES_NAME "/%s", d->id);
    code = code ? code : io_rename(fd, DRIVES_NAME "/" INCOMING_NAME, path);
    /* Writers use it once it has its owner, so by then the way to it must be durable. */
    code = code ? code : io_sync_folder(fd, DRIVES_NAME);
    store_grant_group(store, drive_path(d, NULL, path));
    code = code ? code : drive_owner_path(fd, d, path);
    code = code ? code : make_empty_file(store, path);
    return code ? code : io_sync_folder(fd, drive_path(d, NULL, path));
}

static int make_drives_folder(const tw_store *store)
{
    int code = io_make_folder(store->folder_fd, DRIVES_NAME);
    store_grant_group(store, DRIVES_NAME);
    return code && code != EEXIST ? code : io_sync_folder(store->folder_fd, ".");
}

static tw_status raise_version(void *context, catalog *c, tw_error *error)
{
    return catalog_touch(c, error);
}

static tw_status add_drive(tw_store *store, const char *folder, buffer *all, tw_error *error)
{
    char path[PATH_MAX + 32];
    TRY(list(store, all, error));
    const drive *known = find_drive(store, all, folder);
    if (!known && BUFFER_COUNT(*all, drive) >= DRIVES_MAX) {
        return fail(error, TW_INVALID, "a store can have %d drives", DRIVES_MAX);
    }
    if (readlinkat(store->folder_fd, SEGMENTS_NAME, path, sizeof path) > 0) {
        return fail(error, TW_UNSUPPORTED,
                    "%s/" SEGMENTS_NAME " is a link, so the store cannot have more drives",
                    store->folder);
    }
    drive d = known ? *known : (drive){0};
    name_on_drive(folder, &d, path);
    if (known && !drive_is_home(known) && access(path, F_OK) != 0) {
        return fail(
            error, TW_IO,
            "%s is a drive of this store, and is missing. Mount it; if it is lost for good, "
            "run `tensorwell drives remove --lost`",
            folder);
    }
    if (!known) {
        snprintf(d.id, sizeof d.id, "%08" PRIx32,
                 (uint32_t)mix64((uint64_t)clock_ns(CLOCK_REALTIME)));
    }
    /* An older program would take a missing drive for damage, so it must refuse the store. */
    TRY(store_change(store, raise_version, NULL, error));
    int code = make_drives_folder(store);
    code = code || drive_is_home(&d) ? code : link_drive(store, &d, folder, !known);
    if (code == 0 && io_unlink(store->folder_fd, drive_leaving_path(&d, path)) == 0) {
        code = io_sync_folder(store->folder_fd, DRIVES_NAME);
    }
    return code ? fail_errno(error, code, "cannot add the drive %s", folder) : TW_OK;
}

/* Changes to the drives exclude each other, and compaction. */
static tw_status wait_for_turn(const tw_store *store, task *t, int *locks_fd, tw_error *error)
{
    TRY(store_check_writable(store, error));
    TRY(locks_open(store->folder_fd, true, locks_fd, error));
    for (bool taken = false;; sleep_ns(POLL_NS)) {
        TRY(lock_try_exclusive(*locks_fd, LOCK_COMPACT, &taken, error));
        if (taken) {
            return TW_OK;
        }
        TRY(task_check(t, error));
    }
}

tw_status store_add_drive(tw_store *store, const char *folder, tw_error *error)
{
    char real[PATH_MAX];
    struct stat info;
    /* Making it would put the segments on the wrong disk, if it is a drive that is not mounted. */
    if (!realpath(folder, real) || stat(real, &info) != 0 || !S_ISDIR(info.st_mode)) {
        return fail(error, TW_NOT_FOUND, "%s: there is no such folder; mount the drive, or make it",
                    folder);
    }
    int locks_fd = -1;
    buffer all = {0};
    tw_status status = wait_for_turn(store, NULL, &locks_fd, error);
    if (status == TW_OK) {
        status = add_drive(store, real, &all, error);
    }
    io_close(&locks_fd);
    buffer_free(&all);
    return status;
}

/* ---- Emptying ---- */

typedef struct emptying {
    tw_store *store;
    task *task;
    const char *folder;
    drive from;
    int locks_fd;
    buffer all;
    buffer ids;
    buffer bytes;
} emptying;

static bool is_blank(slice bytes)
{
    return bytes.data[0] == 0 && memcmp(bytes.data, bytes.data + 1, bytes.size - 1) == 0;
}

/* Holes stay holes. */
static int copy_file(emptying *job, int from, int to, uint64_t size)
{
    int code = buffer_reserve(&job->bytes, COPY_BYTES) ? 0 : ENOMEM;
    for (uint64_t at = 0; code == 0 && at < size; at += COPY_BYTES) {
        slice piece = {job->bytes.data, MIN(size - at, COPY_BYTES)};
        code =
            job->task->cancelled ? ECANCELED : io_read_all(from, job->bytes.data, piece.size, at);
        if (code == 0 && (at + piece.size == size || !is_blank(piece))) {
            code = io_write(to, piece.data, piece.size, at);
            io_start_sync(to, at, piece.size);
        }
        job->task->bytes += piece.size;
    }
    return code ? code : io_sync(to);
}

static int copy_segment(emptying *job, uint32_t id, const char *incoming, uint64_t size)
{
    int folder_fd = job->store->folder_fd;
    char path[DRIVE_PATH_BYTES];
    int from = -1;
    int to = -1;
    int code = io_open(folder_fd, drive_segment_path(&job->from, id, path), O_RDONLY, &from);
    code = code ? code : io_open(folder_fd, incoming, O_WRONLY | O_CREAT | O_EXCL, &to);
    code = code ? code : copy_file(job, from, to, size);
    io_close(&from);
    io_close(&to);
    store_grant_group(job->store, incoming);
    return code;
}

static int move_to(emptying *job, uint32_t id, const drive *to, uint64_t size)
{
    int fd = job->store->folder_fd;
    char incoming[DRIVE_PATH_BYTES];
    char path[DRIVE_PATH_BYTES];
    int code = copy_segment(job, id, drive_path(to, INCOMING_NAME, incoming), size);
    code = code ? code : io_rename(fd, incoming, drive_segment_path(to, id, path));
    if (code != 0) {
        io_unlink(fd, incoming);
        return code;
    }
    if (!drive_is_home(to)) {
        code = io_sync_folder(fd, drive_path(to, NULL, path));
        code = code ? code : drive_link_segment(fd, to, id, SEGMENTS_NAME "/" INCOMING_NAME);
        segment_path(id, path);
        code = code ? code : io_rename(fd, SEGMENTS_NAME "/" INCOMING_NAME, path);
    }
    code = code ? code : io_sync_folder(fd, SEGMENTS_NAME);
    if (code == 0 && !drive_is_home(&job->from)) {
        code = io_unlink(fd, drive_segment_path(&job->from, id, path));
    }
    return code;
}

static tw_status move_segment(emptying *job, uint32_t id, tw_error *error)
{
    tw_store *store = job->store;
    char path[DRIVE_PATH_BYTES];
    struct stat info;
    if (fstatat(store->folder_fd, drive_segment_path(&job->from, id, path), &info, 0) != 0) {
        /* A crash can leave a link without its file, on a drive that is there. */
        int code = errno == ENOENT ? drives_unlink_segment(store->folder_fd, id) : errno;
        return code ? fail_segment(store, id, code, "move", error) : TW_OK;
    }
    TRY(list(store, &job->all, error));
    const drive *to = drives_choose(&job->all, id, (uint64_t)info.st_size);
    if (!to || drive_room(to) < (uint64_t)info.st_size) {
        return fail(
            error, TW_NO_SPACE,
            "the other drives have no room for the rest of %s; add one, or compact, and run "
            "this again",
            job->folder);
    }
    int code = move_to(job, id, to, (uint64_t)info.st_size);
    job->task->objects += code == 0;
    TRY(task_check(job->task, error));
    return code ? fail_segment(store, id, code, "move", error) : TW_OK;
}

/* Sets `*held` to a segment that has had to stay with its writer, or to 0. */
static tw_status move_all(emptying *job, uint32_t *held, tw_error *error)
{
    *held = 0;
    buffer_clear(&job->ids);
    TRY(store_segment_files(job->store, &job->ids, error));
    for (size_t i = 0; i < BUFFER_COUNT(job->ids, uint32_t); i++) {
        uint32_t id = BUFFER_ITEMS(job->ids, uint32_t)[i];
        if (!is_on(job->store, id, &job->from)) {
            continue;
        }
        if (lock_is_held(job->locks_fd, LOCK_WRITING(id))) {
            *held = id;
        } else {
            TRY(move_segment(job, id, error));
        }
    }
    return TW_OK;
}

static int forget_drive(const emptying *job)
{
    int fd = job->store->folder_fd;
    char path[DRIVE_PATH_BYTES];
    snprintf(path, sizeof path, DRIVES_NAME "/%s", job->from.id);
    int code = io_sync_folder(fd, SEGMENTS_NAME);
    code = code ? code : io_unlink(fd, path);
    code = code ? code : io_sync_folder(fd, DRIVES_NAME);
    if (code == 0) {
        io_unlink(fd, drive_leaving_path(&job->from, path));
    }
    return code;
}

static tw_status empty(emptying *job, tw_error *error)
{
    tw_store *store = job->store;
    char path[PATH_MAX + 32];
    int code = make_drives_folder(store);
    code = code ? code : make_empty_file(store, drive_leaving_path(&job->from, path));
    code = code ? code : io_sync_folder(store->folder_fd, DRIVES_NAME);
    if (code != 0) {
        return fail_errno(error, code, "cannot write in %s/" DRIVES_NAME, store->folder);
    }
    TRY(drives_tidy(store, true, error));
    uint32_t held = 0;
    TRY(move_all(job, &held, error));
    for (int64_t deadline_ns = monotonic_ns() + WRITERS_PATIENCE_NS; held != 0;) {
        if (monotonic_ns() > deadline_ns) {
            return fail(error, TW_DENIED,
                        "a program still writes to segment %" PRIu32
                        " on %s; run this again once it has finished",
                        held, job->folder);
        }
        sleep_ns(POLL_NS);
        TRY(task_check(job->task, error));
        TRY(move_all(job, &held, error));
    }
    if (drive_is_home(&job->from)) {
        return TW_OK;
    }
    char folder[PATH_MAX];
    name_on_drive(drive_folder(store->folder_fd, &job->from, folder), &job->from, path);
    code = forget_drive(job);
    if (code == 0 && remove_owners(path) == 0) {
        rmdir(path);
    }
    return code ? fail_errno(error, code, "cannot remove the drive %s", job->folder) : TW_OK;
}

static tw_status give_up(emptying *job, tw_error *error)
{
    tw_store *store = job->store;
    TRY(store_segment_files(store, &job->ids, error));
    int code = 0;
    for (size_t i = 0; code == 0 && i < BUFFER_COUNT(job->ids, uint32_t); i++) {
        char path[SEGMENT_PATH_BYTES];
        uint32_t id = BUFFER_ITEMS(job->ids, uint32_t)[i];
        if (is_on(store, id, &job->from)) {
            segment_path(id, path);
            code = io_unlink(store->folder_fd, path);
            job->task->objects++;
        }
    }
    code = code ? code : forget_drive(job);
    return code ? fail_errno(error, code, "cannot remove the drive %s", job->folder) : TW_OK;
}

static tw_status remove_drive(emptying *job, bool lost, tw_error *error)
{
    TRY(wait_for_turn(job->store, job->task, &job->locks_fd, error));
    TRY(list(job->store, &job->all, error));
    const drive *found = find_drive(job->store, &job->all, job->folder);
    if (!found) {
        return fail(error, TW_NOT_FOUND,
                    "%s is no drive of this store; `tensorwell drives list` lists them",
                    job->folder);
    }
    job->from = *found;
    if (lost) {
        return found->state == DRIVE_MISSING
                   ? give_up(job, error)
                   : fail(error, TW_INVALID, "%s is not missing; remove it without --lost",
                          job->folder);
    }
    if (found->state > DRIVE_LEAVING) {
        return fail(error, TW_IO, "%s %s", job->folder,
                    found->state == DRIVE_MISSING
                        ? "is missing. Mount it; if it is lost for good, add --lost"
                        : "belongs to another copy of this store, or the store has moved; "
                          "`tensorwell drives add` takes it over");
    }
    BUFFER_ITEMS(job->all, drive)[found - BUFFER_ITEMS(job->all, drive)].state = DRIVE_LEAVING;
    if (!drives_choose(&job->all, 0, 0)) {
        return fail(error, TW_INVALID, "%s is the store's last active drive; add another first",
                    job->folder);
    }
    return empty(job, error);
}

tw_status store_remove_drive(tw_store *store, const char *folder, bool lost, task *t,
                             tw_error *error)
{
    char real[PATH_MAX];
    if (!realpath(folder, real)) {
        size_t size = strlen(folder);
        snprintf(real, sizeof real, "%.*s", (int)(size - (size > 1 && folder[size - 1] == '/')),
                 folder);
    }
    emptying job = {store, t, real, .locks_fd = -1};
    tw_status status = remove_drive(&job, lost, error);
    io_close(&job.locks_fd);
    buffer_free(&job.all);
    buffer_free(&job.ids);
    buffer_free(&job.bytes);
    return status;
}
