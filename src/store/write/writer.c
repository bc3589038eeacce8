#include "store/write/writer.h"

#include "base/clock.h"
#include "base/io.h"
#include "store/format/etag.h"
#include "store/write/changes.h"
#include "store/write/handover.h"

#include <stdlib.h>

/* What a bulk job holds in memory, and does again after a crash, for each writer. */
#define DUE_CHANGE_BYTES MIB
#define DUE_DATA_BYTES (256 * MIB)

/* Writers that start together would all wait for a shared store's S3 back end at once, and
 * then all leave it idle. So their first commits come at different fractions of the above. */
#define STAGGER_STEPS 4

struct tw_writer {
    transaction transaction;
    tw_error failure; /* once set, the answer to every call */

    buffer changes; /* staged for the next commit */
    buffer adopted; /* of segment_row: what other nodes have uploaded for these changes */
    uint64_t staged_bytes;
    unsigned due_steps;

    /* The object being written. */
    buffer extents;
    buffer sums;
    buffer record;
    extent current;
    size_t current_sums_at;
};

static segment *segment_of(tw_writer *writer)
{
    return &writer->transaction.segment;
}

/* Passes a status on. A failure stops the writer for good: what its file holds is now unknown. */
static tw_status writer_guard(tw_writer *writer, tw_status status, tw_error *error)
{
    return status == TW_OK ? TW_OK : error_copy(error, &writer->failure);
}

static tw_status writer_ready(tw_writer *writer, tw_error *error)
{
    TRY(store_check_process(writer->transaction.store, error));
    tw_status status = writer_guard(writer, writer->failure.status, error);
    if (status != TW_OK) {
        error_prefix(error, "the writer has stopped after a failure");
    }
    return status;
}

tw_status tw_writer_open(tw_store *store, tw_writer **writer, tw_error *error)
{
    *writer = NULL;
    TRY(store_check_writable(store, error));
    *writer = calloc(1, sizeof **writer);
    if (!*writer) {
        return fail_memory(error);
    }
    (*writer)->transaction = (transaction){store, .locks_fd = -1};
    static atomic_uint opened;
    (*writer)->due_steps = store_is_remote(store) ? 1 + opened++ % STAGGER_STEPS : STAGGER_STEPS;
    return TW_OK;
}

void tw_writer_close(tw_writer *writer)
{
    if (writer && store_check_process(writer->transaction.store, NULL) == TW_OK) {
        transaction_close(&writer->transaction);
        buffer_free(&writer->changes);
        buffer_free(&writer->adopted);
        buffer_free(&writer->extents);
        buffer_free(&writer->sums);
        buffer_free(&writer->record);
        free(writer);
    }
}

void writer_begin_object(tw_writer *writer)
{
    buffer_clear(&writer->extents);
    buffer_clear(&writer->sums);
    writer->current = (extent){0};
}

uint32_t writer_extent_bytes(const tw_writer *writer, uint64_t remaining)
{
    return (uint32_t)MIN(remaining, writer->transaction.store->segment_bytes);
}

tw_status writer_begin_extent(tw_writer *writer, uint32_t size, tw_error *error)
{
    TRY(writer_ready(writer, error));
    segment *s = segment_of(writer);
    writer->failure.status = transaction_make_room(&writer->transaction, size, &writer->failure);
    TRY(writer_guard(writer, writer->failure.status, error));
    TRY(writer_guard(writer, segment_align(s, size, &writer->failure), error));
    writer->current = (extent){.segment = s->id, .offset = s->end, .size = size};
    writer->current_sums_at = writer->sums.size;
    writer->staged_bytes += size;
    return TW_OK;
}

tw_status writer_append(tw_writer *writer, const void *data, size_t size, tw_error *error)
{
    block_sums_append(&writer->sums, data, size);
    return writer_guard(writer, segment_append(segment_of(writer), data, size, &writer->failure),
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
    TRY(writer_guard(writer, segment_skip(segment_of(writer), e->size, &writer->failure), error));
    char path[SEGMENT_PATH_BYTES];
    segment_path(e->segment, path);
    int code = io_open(writer->transaction.store->folder_fd, path, O_RDWR, &place->fd);
    return code ? fail_errno(error, code, "%s/%s", writer->transaction.store->folder, path) : TW_OK;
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
        segment_append(segment_of(writer), sums, extent_table_bytes(e->size), &writer->failure);
    return writer_guard(writer, status, error);
}

static void discard_extent(const tw_writer *writer, const extent *e)
{
    char path[SEGMENT_PATH_BYTES];
    segment_path(e->segment, path);
    int fd = -1;
    if (e->size > 0 && io_open(writer->transaction.store->folder_fd, path, O_RDWR, &fd) == 0) {
        io_discard(fd, e->offset, e->size);
    }
    io_close(&fd);
}

void writer_discard_object(tw_writer *writer)
{
    if (store_is_remote(writer->transaction.store)) {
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

tw_status writer_stage(tw_writer *writer, url name, slice record, slice expected, tw_error *error)
{
    TRY(writer_ready(writer, error));
    staged_add(&writer->changes, &(staged_change){name, record, expected});
    return writer_guard(writer, writer->changes.failed ? fail_memory(&writer->failure) : TW_OK,
                        error);
}

tw_status writer_delete(tw_writer *writer, url name, tw_error *error)
{
    return writer_stage(writer, name, (slice){0}, (slice){0}, error);
}

static tw_status end_object(tw_writer *writer, url name, const object_facts *facts, slice replaces,
                            tw_error *error)
{
    object_encode(&writer->record, name.key, buffer_slice(&writer->extents), facts);
    if (writer->extents.failed || writer->record.failed) {
        return fail_memory(error);
    }
    slice record = buffer_slice(&writer->record);
    TRY(writer_stage(writer, name, record, replaces, error));
    tw_status status = segment_describe(segment_of(writer), name, record, &writer->failure);
    return writer_guard(writer, status, error);
}

tw_status writer_end_object(tw_writer *writer, url name, const object_facts *facts, slice replaces,
                            tw_error *error)
{
    /* An object that only moves is not new, so no rule may refuse it. */
    if (replaces.size > 0) {
        return end_object(writer, name, facts, replaces, error);
    }
    TRY(object_check(name, facts, error));
    object_facts newborn = *facts;
    newborn.life = (lifetime){0};
    return end_object(writer, name, &newborn, replaces, error);
}

tw_status writer_end_verbatim(tw_writer *writer, url name, const object_facts *facts,
                              tw_error *error)
{
    return end_object(writer, name, facts, (slice){0}, error);
}

slice writer_record(const tw_writer *writer)
{
    return buffer_slice(&writer->record);
}

size_t writer_staged_size(const tw_writer *writer)
{
    return writer->changes.size;
}

bool writer_unstage(tw_writer *writer, size_t size)
{
    writer->changes.size = size;
    return writer->failure.status == TW_OK;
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
    if (size <= ETAG_MD5_MAX_BYTES) {
        TRY(etag_of_bytes(data, size, &facts.etag, error));
    } else {
        TRY(etag_of_block_sums(writer_block_sums(writer), &facts, error));
    }
    return writer_end_object(writer, name, &facts, (slice){0}, error);
}

tw_status tw_delete(tw_writer *writer, const char *address, tw_error *error)
{
    url name;
    TRY(url_parse_object(address, &name, error));
    TRY(bucket_name_check(name.bucket, error));
    return writer_delete(writer, name, error);
}

bool writer_is_due(const tw_writer *writer)
{
    return writer->changes.size >= DUE_CHANGE_BYTES / STAGGER_STEPS * writer->due_steps ||
           writer->staged_bytes >= DUE_DATA_BYTES / STAGGER_STEPS * writer->due_steps;
}

static tw_status announce_staged(catalog *to, slice staged, tw_error *error)
{
    staged_change c;
    for (cursor from = {staged, false}; staged_next(&from, &c);) {
        bucket_info bucket;
        TRY(catalog_look_for_bucket(to, c.name.bucket, &bucket, error));
        if (bucket.id == 0 && c.record.size > 0 && c.expected.size == 0) {
            TRY(bucket_name_check(c.name.bucket, error));
            TRY(catalog_ensure_bucket(to, c.name.bucket, &bucket, error));
        }
        TRY(tables_expect(to, bucket.id, c.name.key, error));
    }
    return TW_OK;
}

static tw_status apply_staged(void *context, transaction *t, slice staged, tw_error *error)
{
    const tw_writer *writer = context;
    TRY(transaction_add_segments(t, buffer_slice(&writer->adopted), error));
    if (tables_want_notice(t->catalog)) {
        TRY(announce_staged(t->catalog, staged, error));
    }
    staged_change c;
    for (cursor from = {staged, false}; staged_next(&from, &c);) {
        if (c.record.size == 0) {
            TRY(transaction_delete(t, c.name, error));
        } else {
            TRY(transaction_put_record(t, c.name, c.record, c.expected, error));
        }
    }
    return TW_OK;
}

tw_status tw_commit(tw_writer *writer, tw_error *error)
{
    TRY(writer_ready(writer, error));
    return writer->changes.size > 0 ? writer_commit_with(writer, apply_staged, writer, error)
                                    : TW_OK;
}

typedef struct application {
    staged_fn *apply;
    void *context;
    slice staged;
} application;

static tw_status run_application(void *context, transaction *t, tw_error *error)
{
    const application *a = context;
    return a->apply(a->context, t, a->staged, error);
}

tw_status writer_commit_with(tw_writer *writer, staged_fn *apply, void *context, tw_error *error)
{
    TRY(writer_ready(writer, error));
    application a = {apply, context, buffer_slice(&writer->changes)};
    /* Flushing before the catalog is locked lets writers wait for the disk side by side. */
    transaction *t = &writer->transaction;
    tw_status status = transaction_flush(t, &writer->failure);
    if (status == TW_OK) {
        status = transaction_commit(t, 0, run_application, &a, &writer->failure);
    }
    /* A commit that had to be tried again leaves the first try's message. */
    writer->failure.status = status;
    TRY(writer_guard(writer, status, error));
    buffer_clear(&writer->changes);
    buffer_clear(&writer->adopted);
    writer->staged_bytes = 0;
    writer->due_steps = STAGGER_STEPS;
    return TW_OK;
}

/* ---- Handing changes to another node ---- */

tw_status writer_hand_over(tw_writer *writer, buffer *bytes, tw_error *error)
{
    transaction *t = &writer->transaction;
    if (!store_is_remote(t->store)) {
        return tw_commit(writer, error);
    }
    TRY(writer_ready(writer, error));
    writer->failure.status = transaction_flush(t, &writer->failure);
    TRY(writer_guard(writer, writer->failure.status, error));
    handover h = {t->store->backend->segments->describe(t->store).store_id,
                  buffer_slice(&t->uploads.arrived), buffer_slice(&writer->changes)};
    TRY(handover_encode(&h, bytes, error));
    /* They are no longer this writer's to withdraw. */
    buffer_clear(&t->uploads.arrived);
    buffer_clear(&writer->changes);
    return TW_OK;
}

tw_status writer_adopt(tw_writer *writer, slice bytes, tw_error *error)
{
    const tw_store *store = writer->transaction.store;
    TRY(writer_ready(writer, error));
    handover h;
    TRY(handover_parse(bytes, &h, error));
    if (!store_is_remote(store) ||
        !slice_equal(h.store_id, store->backend->segments->describe(store).store_id)) {
        return fail(
            error, TW_NOT_FOUND,
            "%s: an object was uploaded to another store; all ranks must see the same store",
            store->name);
    }
    buffer_add(&writer->adopted, h.segments);
    buffer_add(&writer->changes, h.changes);
    bool failed = writer->adopted.failed || writer->changes.failed;
    return writer_guard(writer, failed ? fail_memory(&writer->failure) : TW_OK, error);
}
