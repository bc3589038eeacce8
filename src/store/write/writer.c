#include "store/write/writer.h"

#include "base/clock.h"
#include "base/io.h"
#include "store/format/etag.h"
#include "store/locks.h"
#include "store/write/uploads.h"

#include <stdlib.h>

/* What a bulk job holds in memory, and does again after a crash, for each writer. */
#define DUE_CHANGE_BYTES MIB
#define DUE_DATA_BYTES (256 * MIB)

/* Writers that start together would all wait for a shared store's engine at once, and then all
 * leave it idle. So their first commits come at different fractions of the above. */
#define STAGGER_STEPS 4

struct tw_writer {
    tw_store *store;
    int locks_fd;
    segment segment;
    upload_queue uploads;
    tw_error failure; /* once set, the answer to every call */

    /* Staged for the next commit. */
    buffer changes;
    uint64_t staged_bytes;
    unsigned due_steps;

    /* The object being written. */
    buffer extents;
    buffer sums;
    buffer record;
    extent current;
    size_t current_sums_at;
};

/* Passes a status on. A failure stops the writer for good: what its file holds is now unknown. */
static tw_status writer_guard(tw_writer *writer, tw_status status, tw_error *error)
{
    return status == TW_OK ? TW_OK : error_copy(error, &writer->failure);
}

static tw_status writer_ready(tw_writer *writer, tw_error *error)
{
    TRY(store_check_process(writer->store, error));
    tw_status status = writer_guard(writer, writer->failure.status, error);
    if (status != TW_OK) {
        error_prefix(error, "the writer has stopped after a failure");
    }
    return status;
}

tw_status tw_writer_open(tw_store *store, tw_writer **writer, tw_error *error)
{
    *writer = NULL;
    TRY(store_check_process(store, error));
    if (!store->writable) {
        return fail(error, TW_DENIED, "%s: the store was opened for reading only", store->name);
    }
    int locks_fd = -1;
    TRY(store_open_locks(store, &locks_fd, error));
    *writer = calloc(1, sizeof **writer);
    if (!*writer) {
        io_close(&locks_fd);
        return fail_memory(error);
    }
    (*writer)->store = store;
    (*writer)->locks_fd = locks_fd;
    static atomic_uint opened;
    (*writer)->due_steps = store_is_remote(store) ? 1 + opened++ % STAGGER_STEPS : STAGGER_STEPS;
    return TW_OK;
}

void tw_writer_close(tw_writer *writer)
{
    if (writer && store_check_process(writer->store, NULL) == TW_OK) {
        segment_close(&writer->segment);
        uploads_close(&writer->uploads, writer->store);
        io_close(&writer->locks_fd);
        buffer_free(&writer->changes);
        buffer_free(&writer->extents);
        buffer_free(&writer->sums);
        buffer_free(&writer->record);
        free(writer);
    }
}

static tw_status end_segment(tw_writer *writer, tw_error *error)
{
    uint32_t id = writer->segment.id;
    TRY(segment_sync(&writer->segment, error));
    if (store_is_remote(writer->store) && id != 0) {
        lock_release(writer->locks_fd, LOCK_WRITING(id), 1);
        TRY(uploads_start(&writer->uploads, &writer->segment, error));
    }
    segment_close(&writer->segment);
    return TW_OK;
}

static tw_status next_segment(tw_writer *writer, tw_error *error)
{
    TRY(end_segment(writer, error));
    return segment_start(&writer->segment, writer->store, writer->locks_fd, error);
}

void writer_begin_object(tw_writer *writer)
{
    buffer_clear(&writer->extents);
    buffer_clear(&writer->sums);
    writer->current = (extent){0};
}

uint32_t writer_extent_bytes(const tw_writer *writer, uint64_t remaining)
{
    return (uint32_t)MIN(remaining, writer->store->segment_bytes);
}

tw_status writer_begin_extent(tw_writer *writer, uint32_t size, tw_error *error)
{
    TRY(writer_ready(writer, error));
    segment *s = &writer->segment;
    if (s->id == 0 || s->end + s->directory.size + size > writer->store->segment_bytes) {
        writer->failure.status = next_segment(writer, &writer->failure);
        TRY(writer_guard(writer, writer->failure.status, error));
    }
    TRY(writer_guard(writer, segment_align(s, size, &writer->failure), error));
    writer->current = (extent){.segment = s->id, .offset = s->end, .size = size};
    writer->current_sums_at = writer->sums.size;
    writer->staged_bytes += size;
    return TW_OK;
}

tw_status writer_append(tw_writer *writer, const void *data, size_t size, tw_error *error)
{
    block_sums_append(&writer->sums, data, size);
    return writer_guard(writer, segment_append(&writer->segment, data, size, &writer->failure),
                        error);
}

tw_status writer_reserve(tw_writer *writer, reservation *place, tw_error *error)
{
    const extent *e = &writer->current;
    *place = (reservation){.fd = -1, .offset = e->offset};
    place->sums = buffer_extend(&writer->sums, block_count(e->size) * sizeof(uint32_t));
    if (!place->sums) {
        return fail_memory(error);
    }
    TRY(writer_guard(writer, segment_skip(&writer->segment, e->size, &writer->failure), error));
    char path[SEGMENT_PATH_BYTES];
    segment_path(e->segment, path);
    int code = io_open(writer->store->folder_fd, path, O_RDWR, &place->fd);
    return code ? fail_errno(error, code, "%s/%s", writer->store->folder, path) : TW_OK;
}

tw_status writer_end_extent(tw_writer *writer, tw_error *error)
{
    extent *e = &writer->current;
    if (writer->sums.failed || !buffer_reserve(&writer->sums, 0)) {
        return fail_memory(error);
    }
    const void *sums = writer->sums.data + writer->current_sums_at;
    e->crc = block_sums_join(sums, e->size);
    writer_keep_extent(writer, e);
    tw_status status =
        segment_append(&writer->segment, sums, extent_table_bytes(e->size), &writer->failure);
    return writer_guard(writer, status, error);
}

static void discard_extent(const tw_writer *writer, const extent *e)
{
    char path[SEGMENT_PATH_BYTES];
    segment_path(e->segment, path);
    int fd = -1;
    if (e->size > 0 && io_open(writer->store->folder_fd, path, O_RDWR, &fd) == 0) {
        io_discard(fd, e->offset, e->size);
    }
    io_close(&fd);
}

void writer_discard_object(tw_writer *writer)
{
    if (store_is_remote(writer->store)) {
        return;
    }
    slice extents = buffer_slice(&writer->extents);
    for (extent e; extent_next(&extents, &e);) {
        discard_extent(writer, &e);
    }
    discard_extent(writer, &writer->current);
}

void writer_keep_extent(tw_writer *writer, const extent *e)
{
    extent_encode(&writer->extents, e);
}

slice writer_block_sums(const tw_writer *writer)
{
    return buffer_slice(&writer->sums);
}

tw_status writer_stage(tw_writer *writer, const change *c, tw_error *error)
{
    TRY(writer_ready(writer, error));
    change_encode(&writer->changes, c);
    return writer_guard(writer, writer->changes.failed ? fail_memory(&writer->failure) : TW_OK,
                        error);
}

tw_status writer_end_object(tw_writer *writer, url name, const object_facts *facts, slice replaces,
                            tw_error *error)
{
    object_encode(&writer->record, name.key, buffer_slice(&writer->extents), facts);
    if (writer->extents.failed || writer->record.failed) {
        return fail_memory(error);
    }
    change c = {replaces.size ? CHANGE_REPLACE : CHANGE_PUT, name, buffer_slice(&writer->record),
                replaces};
    TRY(writer_stage(writer, &c, error));
    tw_status status = segment_describe(&writer->segment, name, c.record, &writer->failure);
    return writer_guard(writer, status, error);
}

static tw_status write_bytes(tw_writer *writer, slice data, tw_error *error)
{
    writer_begin_object(writer);
    do {
        uint32_t size = writer_extent_bytes(writer, data.size);
        TRY(writer_begin_extent(writer, size, error));
        TRY(writer_append(writer, data.data, size, error));
        TRY(writer_end_extent(writer, error));
        data = slice_from(data, size);
    } while (data.size > 0);
    return TW_OK;
}

tw_status writer_put(tw_writer *writer, url name, slice data, const object_facts *facts,
                     tw_error *error)
{
    TRY(write_bytes(writer, data, error));
    return writer_end_object(writer, name, facts, (slice){0}, error);
}

tw_status tw_put(tw_writer *writer, const char *address, const void *data, size_t size,
                 tw_error *error)
{
    url name;
    TRY(url_parse_object(address, &name, error));
    object_facts facts = {.modified_ns = clock_ns(CLOCK_REALTIME)};
    TRY(write_bytes(writer, (slice){size ? data : "", size}, error));
    TRY(size <= ETAG_MD5_MAX_BYTES ? etag_of_bytes(data, size, &facts.etag, error)
                                   : etag_of_block_sums(writer_block_sums(writer), &facts, error));
    return writer_end_object(writer, name, &facts, (slice){0}, error);
}

tw_status tw_delete(tw_writer *writer, const char *address, tw_error *error)
{
    change c = {.kind = CHANGE_DELETE};
    TRY(url_parse_object(address, &c.name, error));
    return writer_stage(writer, &c, error);
}

bool writer_is_due(const tw_writer *writer)
{
    return writer->changes.size >= DUE_CHANGE_BYTES / STAGGER_STEPS * writer->due_steps ||
           writer->staged_bytes >= DUE_DATA_BYTES / STAGGER_STEPS * writer->due_steps;
}

/* A shared store's segment never changes, so each commit ends one. */
static tw_status place_segments(tw_writer *writer, tw_error *error)
{
    buffer *arrived = &writer->uploads.arrived;
    TRY(end_segment(writer, error));
    TRY(uploads_wait(&writer->uploads, error));
    change_encode(&writer->changes, &(change){CHANGE_PLACE, .record = buffer_slice(arrived)});
    buffer_clear(arrived);
    return writer->changes.failed ? fail_memory(error) : TW_OK;
}

tw_status tw_commit(tw_writer *writer, tw_error *error)
{
    TRY(writer_ready(writer, error));
    if (writer->changes.size == 0) {
        return TW_OK;
    }
    /* Data first: a row must never point at bytes that a power cut can take. */
    tw_status status = store_is_remote(writer->store)
                           ? place_segments(writer, &writer->failure)
                           : segment_sync(&writer->segment, &writer->failure);
    if (status == TW_OK) {
        status = commit_changes(writer->store, buffer_slice(&writer->changes), &writer->failure);
    }
    /* A commit that had to be tried again leaves the first try's message. */
    writer->failure.status = status;
    TRY(writer_guard(writer, status, error));
    buffer_clear(&writer->changes);
    writer->staged_bytes = 0;
    writer->due_steps = STAGGER_STEPS;
    lock_release(writer->locks_fd, LOCK_WRITING(0), writer->segment.id);
    return TW_OK;
}
