#include "store/read/reader.h"

#include "base/crc32c.h"
#include "base/io.h"
#include "store/segments.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

#define READ_BYTES (2 * MIB)
#define PAST_LEAST_BYTES (256 * KIB)
#define PAST_AHEAD_BYTES (4 * MIB)

tw_status fail_mismatch(uint32_t id, tw_error *error)
{
    return fail(error, TW_CORRUPT, "checksum mismatch in segment %" PRIu32, id);
}

tw_status fail_cut_short(uint32_t id, tw_error *error)
{
    return fail(error, TW_CORRUPT, "segment %" PRIu32 " is cut short", id);
}

void error_name_object(tw_error *error, url name)
{
    error_prefix(error, URL_FORMAT, URL_ARG(name));
    if (error && error->status == TW_CORRUPT) {
        size_t used = strlen(error->message);
        snprintf(error->message + used, sizeof error->message - used, "; run `tensorwell check`");
    }
}

static void drop_file(reader *r)
{
    if (r->segment != 0 && !r->borrowed) {
        io_close(&r->fd);
    }
    r->segment = 0;
    r->borrowed = false;
}

void reader_borrow(reader *r, uint32_t id, int fd)
{
    drop_file(r);
    r->segment = id;
    r->fd = fd;
    r->borrowed = true;
}

tw_status reader_prepare(reader *r, uint32_t id, file_span range, tw_error *error)
{
    if (r->segment != id) {
        drop_file(r);
        TRY(segment_open(r->store, id, &r->fd, error));
        r->segment = id;
    }
    if (!store_is_remote(r->store)) {
        return TW_OK;
    }
    fetch_mode mode = r->no_wait ? FETCH_NO_WAIT : FETCH_AHEAD;
    return r->store->backend->segments->fetch(r->store, id, r->fd, &range, 1, mode, error);
}

bool reader_distrust(reader *r, tw_status status, file_span range)
{
    bool suspect =
        status == TW_CORRUPT && store_is_remote(r->store) && !r->no_wait && r->segment != 0;
    if (suspect) {
        r->store->backend->segments->invalidate(r->fd, range);
        r->past_segment = 0;
    }
    return suspect;
}

/* A reader that goes on in order doubles its requests, so small objects do not cost one each. */
static tw_status read_past_cache(reader *r, uint32_t id, uint64_t offset, void *to, size_t size,
                                 tw_error *error)
{
    uint64_t end = r->past_offset + r->past.size;
    bool goes_on =
        r->past_segment == id && offset >= r->past_offset && offset <= end + PAST_LEAST_BYTES;
    if (!goes_on || offset + size > end) {
        uint64_t least = goes_on ? clamp(2 * r->past.size, PAST_LEAST_BYTES, PAST_AHEAD_BYTES) : 0;
        r->past_segment = 0;
        TRY(r->store->backend->segments->download(
            r->store, id, (file_span){offset, MAX(size, least)}, &r->past, error));
        if (r->past.size < size) {
            return fail_cut_short(id, error);
        }
        r->past_segment = id;
        r->past_offset = offset;
    }
    memcpy(to, r->past.data + (offset - r->past_offset), size);
    return TW_OK;
}

tw_status reader_read_raw(reader *r, uint32_t id, uint64_t offset, void *to, size_t size,
                          tw_error *error)
{
    tw_status status = reader_prepare(r, id, (file_span){offset, size}, error);
    if (status == TW_NO_SPACE && store_is_remote(r->store)) {
        return read_past_cache(r, id, offset, to, size, error);
    }
    TRY(status);
    if (r->no_wait) {
        return io_read_cached(r->fd, to, size, offset) == 0 ? TW_OK : TW_WOULD_WAIT;
    }
    int code = io_read_all(r->fd, to, size, offset);
    if (code == ENODATA) {
        return fail_cut_short(id, error);
    }
    return code ? fail_errno(error, code, "cannot read segment %" PRIu32, id) : TW_OK;
}

/* Replaces the contents of `into`. */
static tw_status read_at(reader *r, uint32_t id, uint64_t offset, size_t size, buffer *into,
                         tw_error *error)
{
    buffer_clear(into);
    return buffer_extend(into, size) ? reader_read_raw(r, id, offset, into->data, size, error)
                                     : fail_memory(error);
}

static bool sums_match(const reader *r, const extent *e)
{
    return block_sums_join(BUFFER_ITEMS(r->sums, uint32_t), e->size) == e->crc;
}

static tw_status read_table(reader *r, const extent *e, file_span table, tw_error *error)
{
    TRY(read_at(r, e->segment, table.offset, table.size, &r->sums, error));
    return sums_match(r, e) ? TW_OK : fail_mismatch(e->segment, error);
}

tw_status reader_load_sums(reader *r, const extent *e, tw_error *error)
{
    r->table_damaged = false;
    size_t table_bytes = extent_table_bytes(e->size);
    if (table_bytes == 0) {
        buffer_clear(&r->sums);
        buffer_append(&r->sums, &e->crc, sizeof e->crc);
        return r->sums.failed ? fail_memory(error) : TW_OK;
    }
    file_span table = {e->offset + e->size, table_bytes};
    tw_status status = read_table(r, e, table, error);
    status = reader_distrust(r, status, table) ? read_table(r, e, table, error) : status;
    if (status != TW_CORRUPT) {
        return status;
    }
    if (r->no_wait) {
        return TW_WOULD_WAIT;
    }
    /* A damaged table need not cost the object: the record's checksum can vouch for the bytes. */
    buffer_clear(&r->sums);
    for (uint64_t at = 0; at < e->size; at += READ_BYTES) {
        TRY(read_at(r, e->segment, e->offset + at, MIN(e->size - at, READ_BYTES), &r->data, error));
        block_sums_append(&r->sums, r->data.data, r->data.size);
    }
    if (r->sums.failed) {
        return fail_memory(error);
    }
    r->table_damaged = true;
    return sums_match(r, e) ? TW_OK : fail_mismatch(e->segment, error);
}

static tw_status read_blocks(reader *r, const extent *e, file_span range, tw_error *error)
{
    const uint32_t *sum =
        BUFFER_ITEMS(r->sums, uint32_t) + (range.offset - e->offset) / BLOCK_BYTES;
    TRY(read_at(r, e->segment, range.offset, range.size, &r->data, error));
    for (size_t block = 0; block < range.size; block += BLOCK_BYTES) {
        if (crc32c(r->data.data + block, MIN(range.size - block, BLOCK_BYTES)) != *sum++) {
            return fail_mismatch(e->segment, error);
        }
    }
    return TW_OK;
}

tw_status reader_read(reader *r, const extent *e, bytes_fn *take, void *context, tw_error *error)
{
    TRY(reader_load_sums(r, e, error));
    for (uint64_t at = 0; at < e->size; at += READ_BYTES) {
        file_span range = {e->offset + at, MIN(e->size - at, READ_BYTES)};
        tw_status status = read_blocks(r, e, range, error);
        TRY(reader_distrust(r, status, range) ? read_blocks(r, e, range, error) : status);
        TRY(take(context, buffer_slice(&r->data), error));
    }
    return TW_OK;
}

void reader_close(reader *r)
{
    drop_file(r);
    buffer_free(&r->data);
    buffer_free(&r->sums);
    buffer_free(&r->past);
    r->past_segment = 0;
}
