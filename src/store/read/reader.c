/* Every read goes through read_blocks, which reads whole blocks of one extent and verifies them.
 *
 * A whole extent is compared with the checksum in its record. A part of one is compared with the
 * extent's table of block checksums, which is first compared with the record. In a shared store a
 * mismatch may be the cache's fault, so the bytes are downloaded once more before it counts. */
#include "store/read/reader.h"

#include "base/crc32c.h"
#include "base/io.h"
#include "base/memory.h"
#include "store/segments.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

#define READ_BYTES (2 * MIB)
#define MAP_BYTES (8 * MIB)
#define DOWNLOAD_MIN_BYTES (256 * KIB)
#define AHEAD_BYTES (4 * MIB)
#define AHEAD_PIECES 256
/* The checksums that a stream keeps at a time: 4 KiB, for 64 MiB of bytes. */
#define KEPT_SUMS 1024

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

/* ---- Bytes that are not verified yet ---- */

static void drop_file(reader *r)
{
    if (r->segment != 0 && !r->borrowed) {
        io_close(&r->fd);
    }
    r->segment = 0;
    r->borrowed = false;
}

/* Opens the segment, and makes sure that a shared store's cache has the range. */
static tw_status prepare(reader *r, uint32_t id, file_span range, tw_error *error)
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

/* A reader that goes on in order doubles its requests, so small objects do not cost one each. */
static tw_status read_uncached(reader *r, uint32_t id, file_span range, void *to, tw_error *error)
{
    uint64_t end = r->download_offset + r->download.size;
    bool goes_on = r->download_segment == id && range.offset >= r->download_offset &&
                   range.offset <= end + DOWNLOAD_MIN_BYTES;
    if (!goes_on || range.offset + range.size > end) {
        uint64_t least = goes_on ? clamp(2 * r->download.size, DOWNLOAD_MIN_BYTES, AHEAD_BYTES) : 0;
        file_span wanted = {range.offset, MAX(range.size, least)};
        r->download_segment = 0;
        TRY(r->store->backend->segments->download(r->store, id, wanted, &r->download, error));
        if (r->download.size < range.size) {
            return fail_cut_short(id, error);
        }
        r->download_segment = id;
        r->download_offset = range.offset;
    }
    memcpy(to, r->download.data + (range.offset - r->download_offset), range.size);
    return TW_OK;
}

static tw_status fail_read(uint32_t id, int code, tw_error *error)
{
    return code == ENODATA || code == EFAULT
               ? fail_cut_short(id, error)
               : fail_errno(error, code, "cannot read segment %" PRIu32, id);
}

static tw_status read_raw(reader *r, uint32_t id, file_span range, void *to, tw_error *error)
{
    tw_status status = prepare(r, id, range, error);
    if (status == TW_NO_SPACE && store_is_remote(r->store)) {
        return read_uncached(r, id, range, to, error);
    }
    TRY(status);
    if (r->no_wait) {
        return io_read_cached(r->fd, to, range.size, range.offset) == 0 ? TW_OK : TW_WOULD_WAIT;
    }
    int code = io_read_all(r->fd, to, range.size, range.offset);
    return code ? fail_read(id, code, error) : TW_OK;
}

/* Whether a failure may be only the cache's fault. If so, the next read downloads the range. */
static bool distrust_cache(reader *r, tw_status status, file_span range)
{
    bool suspect =
        status == TW_CORRUPT && store_is_remote(r->store) && !r->no_wait && r->segment != 0;
    if (suspect) {
        r->store->backend->segments->invalidate(r->fd, range);
        r->download_segment = 0;
    }
    return suspect;
}

static tw_status resize(buffer *b, size_t size, tw_error *error)
{
    buffer_clear(b);
    return buffer_extend(b, size) ? TW_OK : fail_memory(error);
}

/* ---- Verifying ---- */

/* Whole blocks of an extent, and their checksums. The whole extent needs none. */
typedef struct blocks {
    const extent *extent;
    uint64_t start;
    size_t size;
    const uint32_t *sums;
} blocks;

static file_span span_of(const blocks *b)
{
    return (file_span){b->extent->offset + b->start, b->size};
}

static tw_status verify(const blocks *b, const char *data, uint32_t (*sum)(const void *, size_t),
                        tw_error *error)
{
    bool whole = b->size == b->extent->size;
    const uint32_t *expected = whole ? &b->extent->crc : b->sums;
    size_t step = whole ? b->size : BLOCK_BYTES;
    for (size_t at = 0; at < b->size; at += step) {
        if (sum(data + at, MIN(b->size - at, step)) != *expected++) {
            return fail_mismatch(b->extent->segment, error);
        }
    }
    return TW_OK;
}

static tw_status try_blocks(reader *r, const blocks *b, char *to, tw_error *error)
{
    uint32_t id = b->extent->segment;
    file_span range = span_of(b);
    if (to) {
        TRY(read_raw(r, id, range, to, error));
        return verify(b, to, crc32c, error);
    }
    TRY(prepare(r, id, range, error));
    size_t lead = range.offset % memory_page_bytes();
    void *address = NULL;
    /* Populating reports a page that cannot be read, where touching it would raise a signal. */
    int code = io_map(r->fd, range.offset - lead, lead + range.size, &address);
    code = code ? code : io_populate(address, lead + range.size);
    tw_status status = code ? fail_read(id, code, error)
                            : verify(b, (const char *)address + lead, crc32c_prefetching, error);
    io_unmap(address, lead + range.size);
    return status;
}

/* Without `to`, it verifies the blocks in the page cache, and copies nothing. */
static tw_status read_blocks(reader *r, const blocks *b, char *to, tw_error *error)
{
    tw_status status = try_blocks(r, b, to, error);
    return distrust_cache(r, status, span_of(b)) ? try_blocks(r, b, to, error) : status;
}

static tw_status verify_table(const reader *r, const extent *e, tw_error *error)
{
    return block_sums_join(BUFFER_ITEMS(r->sums, uint32_t), e->size) == e->crc
               ? TW_OK
               : fail_mismatch(e->segment, error);
}

static tw_status read_table(reader *r, const extent *e, file_span table, tw_error *error)
{
    TRY(resize(&r->sums, table.size, error));
    TRY(read_raw(r, e->segment, table, r->sums.data, error));
    return verify_table(r, e, error);
}

tw_status reader_load_sums(reader *r, const extent *e, tw_error *error)
{
    r->table_damaged = false;
    file_span table = {e->offset + e->size, extent_table_bytes(e->size)};
    if (table.size == 0) {
        buffer_set(&r->sums, (slice){(const char *)&e->crc, sizeof e->crc});
        return r->sums.failed ? fail_memory(error) : TW_OK;
    }
    tw_status status = read_table(r, e, table, error);
    status = distrust_cache(r, status, table) ? read_table(r, e, table, error) : status;
    if (status != TW_CORRUPT) {
        return status;
    }
    if (r->no_wait) {
        return TW_WOULD_WAIT;
    }
    /* A damaged table need not cost the object: the record's checksum can vouch for the bytes. */
    buffer_clear(&r->sums);
    for (uint64_t at = 0; at < e->size; at += READ_BYTES) {
        file_span range = {e->offset + at, MIN(e->size - at, READ_BYTES)};
        TRY(resize(&r->data, range.size, error));
        TRY(read_raw(r, e->segment, range, r->data.data, error));
        block_sums_append(&r->sums, r->data.data, r->data.size);
    }
    r->table_damaged = true;
    return r->sums.failed ? fail_memory(error) : verify_table(r, e, error);
}

tw_status reader_read(reader *r, const extent *e, bytes_fn *take, void *context, tw_error *error)
{
    TRY(reader_load_sums(r, e, error));
    for (uint64_t at = 0; at < e->size; at += READ_BYTES) {
        blocks b = {e, at, MIN(e->size - at, READ_BYTES),
                    BUFFER_ITEMS(r->sums, uint32_t) + at / BLOCK_BYTES};
        TRY(resize(&r->data, b.size, error));
        TRY(read_blocks(r, &b, r->data.data, error));
        TRY(take(context, buffer_slice(&r->data), error));
    }
    return TW_OK;
}

void reader_close(reader *r)
{
    drop_file(r);
    buffer_free(&r->data);
    buffer_free(&r->sums);
    buffer_free(&r->download);
    r->download_segment = 0;
}

/* ---- Streams ---- */

/* The part of an extent that is still to be read. */
typedef struct piece {
    segment_file *file;
    extent extent;
    uint32_t first;
    uint32_t end;
} piece;

static piece *current(const stream *s)
{
    return &BUFFER_ITEMS(s->pieces, piece)[s->at];
}

tw_status stream_add(stream *s, segment_files *files, const reader *r, const object *o,
                     uint64_t first, uint64_t size, tw_error *error)
{
    slice extents = o->extents;
    for (extent e; size > 0 && extent_next(&extents, &e);) {
        if (first >= e.size) {
            first -= e.size;
            continue;
        }
        piece p = {NULL, e, (uint32_t)first, (uint32_t)MIN(e.size, first + size)};
        if (!buffer_reserve(&s->pieces, sizeof p)) {
            return fail_memory(error);
        }
        TRY(segment_files_hold(files, e.segment, !r->no_wait, &p.file, error));
        buffer_append(&s->pieces, &p, sizeof p);
        s->left += p.end - p.first;
        size -= p.end - p.first;
        first = 0;
    }
    return TW_OK;
}

/* The blocks that the next `size` bytes of a piece lie in. */
static blocks blocks_ahead(const piece *p, uint64_t size)
{
    uint64_t start = align_down(p->first, BLOCK_BYTES);
    uint64_t end = MIN(align_up(p->first + size, BLOCK_BYTES), p->extent.size);
    return (blocks){&p->extent, start, end - start};
}

/* Lends the current piece's file to the reader. */
static const piece *enter_piece(const stream *s, reader *r)
{
    const piece *p = current(s);
    drop_file(r);
    r->segment = p->extent.segment;
    r->fd = p->file->fd;
    r->borrowed = true;
    return p;
}

/* The stream keeps the checksums, since its next read may be on another thread. */
static tw_status find_sums(stream *s, reader *r, blocks *b, tw_error *error)
{
    if (b->size == b->extent->size) {
        return TW_OK;
    }
    uint64_t first = b->start / BLOCK_BYTES;
    uint64_t count = block_count(b->size);
    if (first < s->first_block ||
        first + count > s->first_block + BUFFER_COUNT(s->sums, uint32_t)) {
        TRY(reader_load_sums(r, b->extent, error));
        count = MIN(block_count(current(s)->end) - first, MAX(count, KEPT_SUMS));
        TRY(resize(&s->sums, count * sizeof(uint32_t), error));
        memcpy(s->sums.data, BUFFER_ITEMS(r->sums, uint32_t) + first, s->sums.size);
        s->first_block = first;
    }
    b->sums = BUFFER_ITEMS(s->sums, uint32_t) + (first - s->first_block);
    return TW_OK;
}

/* Reads some of the current piece: whole blocks in place, or part of one by way of the reader. */
static tw_status read_some(stream *s, reader *r, char *to, size_t size, size_t *got,
                           tw_error *error)
{
    const piece *p = enter_piece(s, r);
    uint64_t end = MIN(p->end, p->first + size);
    uint64_t whole_end = end == p->extent.size ? end : align_down(end, BLOCK_BYTES);
    blocks b = blocks_ahead(p, 1);
    if (b.start == p->first && whole_end > b.start) {
        *got = b.size = whole_end - b.start;
        TRY(find_sums(s, r, &b, error));
        return read_blocks(r, &b, to, error);
    }
    TRY(find_sums(s, r, &b, error));
    TRY(resize(&r->data, b.size, error));
    TRY(read_blocks(r, &b, r->data.data, error));
    *got = MIN(end, b.start + b.size) - p->first;
    memcpy(to, r->data.data + (p->first - b.start), *got);
    return TW_OK;
}

void stream_skip(stream *s, uint64_t size)
{
    piece *p = current(s);
    s->left -= size;
    p->first += (uint32_t)size;
    if (p->first == p->end) {
        segment_file_release(p->file);
        s->at++;
        buffer_clear(&s->sums);
    }
}

tw_status stream_read(stream *s, reader *r, char *to, size_t size, size_t *got, tw_error *error)
{
    for (*got = 0; *got < size;) {
        size_t count = 0;
        TRY(read_some(s, r, to + *got, size - *got, &count, error));
        *got += count;
        stream_skip(s, count);
    }
    return TW_OK;
}

size_t stream_round(const stream *s, size_t size)
{
    uint64_t before = 0;
    for (size_t i = s->at; i < BUFFER_COUNT(s->pieces, piece); i++) {
        const piece *p = &BUFFER_ITEMS(s->pieces, piece)[i];
        if (before + (p->end - p->first) > size) {
            uint64_t end = MAX(p->first, align_down(p->first + (size - before), BLOCK_BYTES));
            before += end - p->first;
            break;
        }
        before += p->end - p->first;
    }
    return before > 0 ? before : size;
}

void stream_read_ahead(stream *s)
{
    /* Within one piece the kernel sees the pattern by itself. */
    uint64_t bytes = 0;
    size_t end = MIN(BUFFER_COUNT(s->pieces, piece), s->at + AHEAD_PIECES);
    for (size_t i = s->at; i < end && bytes < AHEAD_BYTES; i++) {
        const piece *p = &BUFFER_ITEMS(s->pieces, piece)[i];
        bytes += p->end - p->first;
        if (i >= s->advised) {
            blocks b = blocks_ahead(p, p->end - p->first);
            io_start_read(p->file->fd, span_of(&b).offset, MIN(b.size, AHEAD_BYTES));
            s->advised = i + 1;
        }
    }
}

stream_run stream_next_run(const stream *s)
{
    const piece *p = current(s);
    return (stream_run){p->file->fd, p->extent.offset + p->first, p->end - p->first};
}

tw_status stream_verify_run(stream *s, reader *r, uint64_t size, tw_error *error)
{
    blocks all = blocks_ahead(enter_piece(s, r), size);
    /* A shared store downloads all of it at once. */
    TRY(prepare(r, all.extent->segment, span_of(&all), error));
    for (uint64_t done = 0; done < all.size; done += MAP_BYTES) {
        blocks b = {all.extent, all.start + done, MIN(all.size - done, MAP_BYTES)};
        TRY(find_sums(s, r, &b, error));
        TRY(read_blocks(r, &b, NULL, error));
    }
    return TW_OK;
}

void stream_close(stream *s)
{
    for (; s->at < BUFFER_COUNT(s->pieces, piece); s->at++) {
        segment_file_release(current(s)->file);
    }
    buffer_free(&s->pieces);
    buffer_free(&s->sums);
    *s = (stream){0};
}
