#include "store/format/segment.h"

#include "base/crc32c.h"
#include "base/io.h"
#include "store/local/permissions.h"
#include "store/local/reserve.h"
#include "store/locks.h"
#include "store/shared/cached.h"
#include "store/shared/shared.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define SEGMENT_MAGIC "TWSEG\r\n"
#define FRAME_DATA_ALIGN 128

/* Large writes make large folios in the page cache, which map and pin much faster. */
#define WRITE_BYTES (2 * MIB)

typedef struct segment_header {
    char magic[8];
    uint32_t version;
    uint32_t id;
    uint32_t reserved[3];
    uint32_t crc;
} segment_header;

typedef struct frame_header {
    uint64_t offset; /* its own */
    uint64_t data_size;
    uint64_t directory_size;
    uint32_t directory_crc;
    uint32_t crc;
} frame_header;

_Static_assert(sizeof(segment_header) == 32 && sizeof(frame_header) == 32, "the stored sizes");

static uint32_t header_crc(const void *header)
{
    return crc32c(header, offsetof(frame_header, crc));
}

static uint64_t frame_after(uint64_t end)
{
    return align_up(end + sizeof(frame_header), FRAME_DATA_ALIGN) - sizeof(frame_header);
}

void segment_path(uint32_t id, char path[SEGMENT_PATH_BYTES])
{
    snprintf(path, SEGMENT_PATH_BYTES, SEGMENTS_NAME "/%010" PRIu32 ".seg", id);
}

uint32_t segment_id_of_name(const char *name)
{
    char path[SEGMENT_PATH_BYTES];
    uint32_t id = (uint32_t)strtoul(name, NULL, 10);
    segment_path(id, path);
    return strcmp(path + sizeof SEGMENTS_NAME, name) == 0 ? id : 0;
}

static tw_status fail_segment(const tw_store *store, uint32_t id, int code, const char *action,
                              tw_error *error)
{
    return fail_errno(error, code, "cannot %s segment %" PRIu32 " in %s", action, id,
                      store->folder);
}

/* ---- Reading ---- */

tw_status segment_stat(const tw_store *store, uint32_t id, struct stat *info, tw_error *error)
{
    char path[SEGMENT_PATH_BYTES];
    segment_path(id, path);
    return fstatat(store->folder_fd, path, info, 0) == 0
               ? TW_OK
               : fail_errno(error, errno, "%s/%s", store->folder, path);
}

static tw_status open_checked(const tw_store *store, uint32_t id, int *fd, bool *sound,
                              tw_error *error)
{
    char path[SEGMENT_PATH_BYTES];
    segment_path(id, path);
    int code = io_open_private(store->folder_fd, path, O_RDONLY, fd);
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

tw_status segment_open(const tw_store *store, uint32_t id, int *fd, tw_error *error)
{
    if (store->shared) {
        return cached_open(store, id, fd, error);
    }
    bool sound = false;
    return open_checked(store, id, fd, &sound, error);
}

static tw_status visit_directory(slice directory, directory_fn *visit, void *context,
                                 tw_error *error)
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
            status = visit_directory(buffer_slice(&walk.directory), visit, context, error);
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

/* ---- Writing ---- */

/* A catalog from a backup does not know the latest files. A row would make one of them seem dead.
 */
static tw_status register_unused_id(const tw_store *store, catalog *c, uint32_t *id,
                                    tw_error *error)
{
    for (;;) {
        *id = 0;
        TRY(catalog_add_segment(c, id, error));
        tw_error cause;
        tw_status status = segment_stat(store, *id, &(struct stat){0}, &cause);
        if (status != TW_OK) {
            return status == TW_NOT_FOUND ? TW_OK : error_copy(error, &cause);
        }
        TRY(catalog_drop_segment(c, *id, error));
    }
}

static tw_status take_id(tw_store *store, int locks_fd, uint32_t *id, tw_error *error)
{
    if (store->shared) {
        TRY(shared_next_segment(store, id, error));
        io_make_folder(store->folder_fd, SEGMENTS_NAME);
        return lock_shared(locks_fd, LOCK_WRITING(*id), 1, error);
    }
    int code = reserve_fill(store->folder);
    if (code != 0) {
        return fail_errno(error, code, "%s", store->folder);
    }
    /* The lock comes before the commit, so compaction never sees the row without it. */
    catalog *c = NULL;
    TRY(store_begin(store, true, &c, error));
    tw_status status = register_unused_id(store, c, id, error);
    if (status == TW_OK) {
        status = lock_shared(locks_fd, LOCK_WRITING(*id), 1, error);
    }
    return store_end(store, c, status, error);
}

tw_status segment_start(segment *s, tw_store *store, int locks_fd, tw_error *error)
{
    uint32_t id = 0;
    TRY(take_id(store, locks_fd, &id, error));
    char path[SEGMENT_PATH_BYTES];
    segment_path(id, path);
    *s = (segment){.store = store, .id = id};
    int code = io_open(store->folder_fd, path, O_RDWR | O_CREAT | O_EXCL, &s->fd);
    if (code != 0) {
        return fail_segment(store, id, code, "create", error);
    }
    store_grant_group(store, path);
    store_grant_group(store, RESERVE_NAME);
    segment_header header = {.magic = SEGMENT_MAGIC, .version = SEGMENT_VERSION, .id = id};
    header.crc = header_crc(&header);
    return segment_append(s, &header, sizeof header, error);
}

/* Writes the bytes that come just before `s->end`. */
static tw_status write_tail(segment *s, const void *data, size_t size, tw_error *error)
{
    int code = io_write(s->fd, data, size, s->end - size);
    if (code != 0) {
        return fail_segment(s->store, s->id, code, "write", error);
    }
    uint64_t from = align_down(s->end - size, WRITE_BYTES);
    uint64_t to = align_down(s->end, WRITE_BYTES);
    if (to > from && !s->store->shared) {
        io_start_sync(s->fd, from, to - from);
    }
    return TW_OK;
}

static tw_status flush(segment *s, tw_error *error)
{
    size_t size = s->pending.size;
    buffer_clear(&s->pending);
    return write_tail(s, s->pending.data, size, error);
}

tw_status segment_append(segment *s, const void *data, size_t size, tw_error *error)
{
    for (slice rest = {data, size}; rest.size > 0;) {
        size_t room = WRITE_BYTES - s->end % WRITE_BYTES;
        size_t taken = MIN(room, rest.size);
        s->end += taken;
        if (taken == room && s->pending.size == 0) {
            TRY(write_tail(s, rest.data, taken, error));
        } else {
            buffer_append(&s->pending, rest.data, taken);
            if (s->pending.failed) {
                return fail_memory(error);
            }
            TRY(taken == room ? flush(s, error) : TW_OK);
        }
        rest = slice_from(rest, taken);
    }
    return TW_OK;
}

static tw_status pad_to(segment *s, uint64_t offset, tw_error *error)
{
    static const char zeros[DIRECT_ALIGN];
    return segment_append(s, zeros, offset - s->end, error);
}

static tw_status open_frame(segment *s, tw_error *error)
{
    if (s->frame != 0) {
        return TW_OK;
    }
    s->frame = frame_after(s->end);
    return pad_to(s, s->frame + sizeof(frame_header), error);
}

tw_status segment_align(segment *s, uint64_t size, tw_error *error)
{
    TRY(open_frame(s, error));
    return pad_to(s, align_up(s->end, extent_alignment(size)), error);
}

tw_status segment_skip(segment *s, uint64_t size, tw_error *error)
{
    TRY(flush(s, error));
    s->end += size;
    return TW_OK;
}

tw_status segment_put(segment *s, slice data, buffer *sums, extent *e, tw_error *error)
{
    buffer_clear(sums);
    block_sums_append(sums, data.data, data.size);
    if (sums->failed) {
        return fail_memory(error);
    }
    TRY(segment_align(s, data.size, error));
    *e = (extent){s->id, (uint32_t)data.size, s->end,
                  block_sums_join(BUFFER_ITEMS(*sums, uint32_t), data.size)};
    TRY(segment_append(s, data.data, data.size, error));
    return segment_append(s, sums->data, extent_table_bytes(data.size), error);
}

tw_status segment_describe(segment *s, url name, slice record, tw_error *error)
{
    TRY(open_frame(s, error));
    bool same = s->directory.size > 0 && slice_equal(name.bucket, slice_of(s->bucket));
    if (!same) {
        snprintf(s->bucket, sizeof s->bucket, "%.*s", SLICE_ARG(name.bucket));
    }
    buffer_put_slice(&s->directory, same ? slice_of("") : name.bucket);
    buffer_put_slice(&s->directory, name.key);
    buffer_put_slice(&s->directory, record);
    return s->directory.failed ? fail_memory(error) : TW_OK;
}

static tw_status finish_frame(segment *s, tw_error *error)
{
    frame_header frame = {
        .offset = s->frame,
        .data_size = s->end - s->frame - sizeof frame,
        .directory_size = s->directory.size,
        .directory_crc = crc32c(s->directory.data, s->directory.size),
    };
    frame.crc = header_crc(&frame);
    TRY(segment_append(s, s->directory.data, s->directory.size, error));
    TRY(flush(s, error));
    buffer_clear(&s->directory);
    s->frame = 0;
    int code = io_write(s->fd, &frame, sizeof frame, frame.offset);
    return code ? fail_segment(s->store, s->id, code, "write", error) : TW_OK;
}

tw_status segment_sync(segment *s, tw_error *error)
{
    if (s->frame == 0) {
        return TW_OK;
    }
    TRY(finish_frame(s, error));
    if (s->store->shared) {
        return TW_OK;
    }
    int code = io_sync(s->fd);
    if (code == 0 && !s->name_synced) {
        code = io_sync_folder(s->store->folder_fd, SEGMENTS_NAME);
        s->name_synced = true;
    }
    return code ? fail_segment(s->store, s->id, code, "sync", error) : TW_OK;
}

void segment_close(segment *s)
{
    if (s->id != 0) {
        io_close(&s->fd);
    }
    buffer_free(&s->pending);
    buffer_free(&s->directory);
    *s = (segment){0};
}
