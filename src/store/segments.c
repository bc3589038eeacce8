#include "store/segments.h"

#include "base/crc32c.h"
#include "base/io.h"
#include "store/drives.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

tw_status fail_segment(const tw_store *store, uint32_t id, int code, const char *action,
                       tw_error *error)
{
    return fail_errno(error, code, "cannot %s segment %" PRIu32 " in %s", action, id,
                      store->folder);
}

tw_status segment_stat(const tw_store *store, uint32_t id, struct stat *info, tw_error *error)
{
    char path[SEGMENT_PATH_BYTES];
    segment_path(id, path);
    int code = fstatat(store->folder_fd, path, info, 0) == 0 ? 0 : errno;
    if (code != 0 && drive_of_segment(store->folder_fd, id).state == DRIVE_MISSING) {
        code = ENOENT;
    }
    return code ? fail_errno(error, code, "%s/%s", store->folder, path) : TW_OK;
}

static tw_status open_checked(const tw_store *store, uint32_t id, int *fd, bool *sound,
                              tw_error *error)
{
    char path[SEGMENT_PATH_BYTES];
    segment_path(id, path);
    int code = io_open_private(store->folder_fd, path, O_RDONLY, fd);
    drive on = code ? drive_of_segment(store->folder_fd, id) : (drive){0};
    /* Not TW_CORRUPT: nothing is known to be damaged, so no repair may act on it. */
    if (on.state == DRIVE_MISSING) {
        char folder[PATH_MAX];
        return fail(error, TW_IO, "segment %" PRIu32 " is on the drive %s, which is missing", id,
                    drive_folder(store->folder_fd, &on, folder));
    }
    /* It may have moved to another drive just now. */
    if (code == ENOENT) {
        code = io_open_private(store->folder_fd, path, O_RDONLY, fd);
    }
    if (code == ENOENT) {
        return fail(error, TW_CORRUPT, "segment %" PRIu32 " is missing from %s", id, store->folder);
    }
    if (code != 0) {
        return fail_segment(store, id, code, "open", error);
    }
    /* Without this, reading the header would start read-ahead into the page cache. */
    posix_fadvise(*fd, 0, 0, POSIX_FADV_RANDOM);
    segment_header header = {0};
    bool whole = io_read_all(*fd, &header, sizeof header, 0) == 0;
    posix_fadvise(*fd, 0, 0, POSIX_FADV_NORMAL);

    /* A writer that died before its first sync leaves an empty file. */
    bool blank = memcmp(&header, &(segment_header){0}, sizeof header) == 0;
    *sound = blank || (whole && header.crc == header_crc(&header) &&
                       memcmp(header.magic, SEGMENT_MAGIC, sizeof header.magic) == 0);
    if (*sound && header.version > SEGMENT_VERSION) {
        io_close(fd);
        return fail(error, TW_UNSUPPORTED,
                    "%s/%s: a newer Tensorwell wrote this segment (format version %" PRIu32
                    "; this one reads up to %d); upgrade Tensorwell",
                    store->folder, path, header.version, SEGMENT_VERSION);
    }
    return TW_OK;
}

tw_status segment_create_file(const tw_store *store, uint32_t id, int *fd, tw_error *error)
{
    char path[SEGMENT_PATH_BYTES];
    segment_path(id, path);
    int code = io_open(store->folder_fd, path, O_RDWR | O_CREAT | O_EXCL, fd);
    return code ? fail_segment(store, id, code, "create", error) : TW_OK;
}

tw_status segment_open_whole(const tw_store *store, uint32_t id, int *fd, tw_error *error)
{
    bool sound = false;
    return open_checked(store, id, fd, &sound, error);
}

tw_status directory_visit(slice directory, directory_fn *visit, void *context, tw_error *error)
{
    slice bucket = {"", 0};
    for (cursor c = {directory, false}; c.rest.size > 0 && !c.failed;) {
        slice named = cursor_slice(&c);
        bucket = named.size > 0 ? named : bucket;
        slice key = cursor_slice(&c);
        object o;
        if (object_decode(key, cursor_slice(&c), &o)) {
            TRY(visit(context, bucket, &o, error));
        }
    }
    return TW_OK;
}

typedef struct frame_walk {
    int fd;
    int code;
    uint64_t file_size;
    uint64_t damaged_at; /* the first damaged frame, or 0 */
    buffer directory;
    buffer *spans; /* or NULL */
} frame_walk;

/* Reads the frame at `*at` and moves on. A damaged directory reads as an empty one. */
static bool next_frame(frame_walk *walk, uint64_t *at)
{
    frame_header frame = {0};
    int code = io_read_all(walk->fd, &frame, sizeof frame, *at);
    walk->code = code == ENODATA ? 0 : code;
    /* The header is written last: one that is absent or blank starts an unfinished frame. */
    if (code != 0 || memcmp(&frame, &(frame_header){0}, sizeof frame) == 0) {
        return false;
    }
    uint64_t start = *at + sizeof frame + frame.data_size;
    bool sound = frame.crc == header_crc(&frame) && frame.offset == *at &&
                 frame.data_size <= walk->file_size && frame.directory_size <= walk->file_size;
    buffer_clear(&walk->directory);
    char *directory = sound ? buffer_extend(&walk->directory, frame.directory_size) : NULL;
    if (sound) {
        code = directory ? io_read_all(walk->fd, directory, frame.directory_size, start) : ENOMEM;
        walk->code = code == ENODATA ? 0 : code;
    }
    if (!sound || code != 0 || crc32c(directory, frame.directory_size) != frame.directory_crc) {
        walk->damaged_at = walk->damaged_at ? walk->damaged_at : *at;
        buffer_clear(&walk->directory);
    }
    if (walk->spans) {
        file_span spans[] = {{*at, sizeof frame}, {start, frame.directory_size}};
        buffer_append(walk->spans, spans, sizeof spans);
    }
    *at = frame_after(start + frame.directory_size);
    return sound && walk->code == 0;
}

static tw_status walk_frames(const tw_store *store, uint32_t id, directory_fn *visit, void *context,
                             buffer *spans, tw_error *error)
{
    frame_walk walk = {.fd = -1, .spans = spans};
    bool sound = false;
    TRY(open_checked(store, id, &walk.fd, &sound, error));
    struct stat info = {0};
    walk.code = io_stat(walk.fd, &info);
    walk.file_size = (uint64_t)info.st_size;

    tw_status status = TW_OK;
    uint64_t at = frame_after(sizeof(segment_header));
    while (status == TW_OK && walk.code == 0 && next_frame(&walk, &at)) {
        if (visit) {
            status = directory_visit(buffer_slice(&walk.directory), visit, context, error);
        }
    }
    io_close(&walk.fd);
    buffer_free(&walk.directory);
    TRY(status);
    if (walk.code != 0) {
        return fail_segment(store, id, walk.code, "read", error);
    }
    if (!sound || walk.damaged_at) {
        return fail(error, TW_CORRUPT,
                    "segment %" PRIu32 ": its own description is damaged at byte %" PRIu64, id,
                    walk.damaged_at);
    }
    return TW_OK;
}

tw_status segment_walk(const tw_store *store, uint32_t id, directory_fn *visit, void *context,
                       tw_error *error)
{
    return walk_frames(store, id, visit, context, NULL, error);
}

tw_status segment_description_spans(const tw_store *store, uint32_t id, buffer *spans,
                                    tw_error *error)
{
    buffer_append(spans, &(file_span){0, sizeof(segment_header)}, sizeof(file_span));
    return walk_frames(store, id, NULL, NULL, spans, error);
}

tw_status store_segment_files(const tw_store *store, buffer *ids, tw_error *error)
{
    int code = drives_list_segments(store->folder_fd, SEGMENTS_NAME, ids);
    return code && code != ENOENT
               ? fail_errno(error, code, "cannot list %s/" SEGMENTS_NAME, store->folder)
               : TW_OK;
}

tw_status store_list_segments(tw_store *store, buffer *found, uint64_t *being_written,
                              tw_error *error)
{
    catalog *c = NULL;
    buffer_clear(found);
    TRY(store_begin(store, false, &c, error));
    tw_status status = store->backend->segments->list(store, c, found, being_written, error);
    return store_end(store, c, status, error);
}
