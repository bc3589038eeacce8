/* A segment moves under LOCK_COMPACT, once no writer holds it: copy, sync, point its name at the
 * copy, sync, and unlink the old file. Its id and its bytes stay the same, so readers need not
 * know. A crash leaves at most a second copy, which the name does not lead to. */
#include "store/maintenance/rebalance.h"

#include "base/clock.h"
#include "base/io.h"
#include "store/locks.h"
#include "store/maintenance/drive_add.h"
#include "store/maintenance/drive_list.h"
#include "store/maintenance/drive_tidy.h"
#include "store/permissions.h"
#include "store/segments.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define COPY_BYTES MIB
#define POLL_NS (100 * NS_PER_MS)
/* A server lets go of its segments within a few seconds. */
#define WRITERS_PATIENCE_NS (20 * NS_PER_S)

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
    TRY(drives_of_store(store, &job->all, error));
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
        if (!drive_has_segment(job->store, id, &job->from)) {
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
    int code = drives_make_folder(store);
    code = code ? code : drives_make_marker(store, drive_leaving_path(&job->from, path));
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
    drive_own_folder(drive_folder(store->folder_fd, &job->from, folder), &job->from, path);
    code = forget_drive(job);
    if (code == 0 && drive_remove_owners(path) == 0) {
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
        if (drive_has_segment(store, id, &job->from)) {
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
    TRY(drives_wait_for_turn(job->store, job->task, &job->locks_fd, error));
    TRY(drives_of_store(job->store, &job->all, error));
    const drive *found = drives_find(job->store, &job->all, job->folder);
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
