#include "store/read/stream.h"

#include "base/crc32c.h"
#include "base/io.h"
#include "base/memory.h"

#include <errno.h>

/* The checksums that a stream keeps at a time: 4 KiB, for 64 MiB of bytes. */
#define WINDOW_BLOCKS 1024
#define AHEAD_BYTES (4 * MIB)
#define AHEAD_PIECES 256
#define MAP_BYTES (8 * MIB)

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

/* Gives the checksums of the piece's blocks from `block` on, and how many there are. */
static tw_status find_sums(stream *s, reader *r, uint64_t block, const uint32_t **sums,
                           uint64_t *count, tw_error *error)
{
    const piece *p = current(s);
    if (p->extent.size <= BLOCK_BYTES) {
        *sums = &p->extent.crc;
        *count = 1;
        return TW_OK;
    }
    if (block < s->first_block || block >= s->first_block + BUFFER_COUNT(s->sums, uint32_t)) {
        TRY(reader_load_sums(r, &p->extent, error));
        s->first_block = block;
        buffer_clear(&s->sums);
        buffer_append(&s->sums, BUFFER_ITEMS(r->sums, uint32_t) + block,
                      MIN(block_count(p->end) - block, WINDOW_BLOCKS) * sizeof(uint32_t));
        if (s->sums.failed) {
            return fail_memory(error);
        }
    }
    *sums = BUFFER_ITEMS(s->sums, uint32_t) + (block - s->first_block);
    *count = BUFFER_COUNT(s->sums, uint32_t) - (block - s->first_block);
    return TW_OK;
}

static tw_status verify(const extent *e, const char *data, size_t size, const uint32_t *sums,
                        uint32_t (*sum)(const void *, size_t), tw_error *error)
{
    for (size_t at = 0; at < size; at += BLOCK_BYTES) {
        if (sum(data + at, MIN(size - at, BLOCK_BYTES)) != *sums++) {
            return fail_mismatch(e->segment, error);
        }
    }
    return TW_OK;
}

/* Reads some of the current piece: whole blocks in place, or part of one by way of the reader. */
static tw_status read_some(stream *s, reader *r, char *to, size_t size, size_t *got,
                           tw_error *error)
{
    const piece *p = current(s);
    const extent *e = &p->extent;
    const uint32_t *sums = NULL;
    uint64_t count = 0;
    reader_borrow(r, e->segment, p->file->fd);
    /* The record has the checksum of a whole extent, so that needs no table. */
    if (p->first == 0 && MIN(p->end, size) == e->size) {
        *got = e->size;
        TRY(reader_read_raw(r, e->segment, e->offset, to, e->size, error));
        return crc32c(to, e->size) == e->crc ? TW_OK : fail_mismatch(e->segment, error);
    }
    TRY(find_sums(s, r, p->first / BLOCK_BYTES, &sums, &count, error));

    uint64_t start = align_down(p->first, BLOCK_BYTES);
    uint64_t end = MIN(MIN(p->end, p->first + size), start + count * BLOCK_BYTES);
    uint64_t whole_end = end == e->size ? end : align_down(end, BLOCK_BYTES);
    if (start == p->first && whole_end > start) {
        *got = whole_end - start;
        TRY(reader_read_raw(r, e->segment, e->offset + start, to, *got, error));
        return verify(e, to, *got, sums, crc32c, error);
    }
    size_t block_size = MIN(e->size - start, BLOCK_BYTES);
    buffer_clear(&r->data);
    if (!buffer_extend(&r->data, block_size)) {
        return fail_memory(error);
    }
    TRY(reader_read_raw(r, e->segment, e->offset + start, r->data.data, block_size, error));
    TRY(verify(e, r->data.data, block_size, sums, crc32c, error));
    *got = MIN(end, start + block_size) - p->first;
    memcpy(to, r->data.data + (p->first - start), *got);
    return TW_OK;
}

/* The blocks that the next `size` bytes of the current piece lie in. */
static file_span blocks_ahead(const stream *s, uint64_t size)
{
    const piece *p = current(s);
    uint64_t start = align_down(p->first, BLOCK_BYTES);
    uint64_t end = MIN(align_up(p->first + size, BLOCK_BYTES), p->extent.size);
    return (file_span){p->extent.offset + start, end - start};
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
        tw_status status = read_some(s, r, to + *got, size - *got, &count, error);
        if (status != TW_OK && reader_distrust(r, status, blocks_ahead(s, size - *got))) {
            status = read_some(s, r, to + *got, size - *got, &count, error);
        }
        TRY(status);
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
            uint64_t start = align_down(p->first, BLOCK_BYTES);
            uint64_t stop = MIN(align_up(p->end, BLOCK_BYTES), p->extent.size);
            io_start_read(p->file->fd, p->extent.offset + start, MIN(stop - start, AHEAD_BYTES));
            s->advised = i + 1;
        }
    }
}

stream_run stream_next_run(const stream *s)
{
    const piece *p = current(s);
    return (stream_run){p->file->fd, p->extent.offset + p->first, p->end - p->first};
}

static tw_status verify_mapped(const piece *p, uint64_t start, size_t size, const uint32_t *sums,
                               tw_error *error)
{
    const extent *e = &p->extent;
    size_t lead = (e->offset + start) % memory_page_bytes();
    void *address = NULL;
    /* Populating reports a page that cannot be read, where touching it would raise a signal. */
    int code = io_map(p->file->fd, e->offset + start - lead, lead + size, &address);
    code = code ? code : io_populate(address, lead + size);
    tw_status status =
        code == EFAULT ? fail_cut_short(e->segment, error)
        : code         ? fail_errno(error, code, "cannot read segment %u", e->segment)
               : verify(e, (const char *)address + lead, size, sums, crc32c_prefetching, error);
    io_unmap(address, lead + size);
    return status;
}

static tw_status verify_blocks(stream *s, reader *r, uint64_t size, tw_error *error)
{
    const piece *p = current(s);
    reader_borrow(r, p->extent.segment, p->file->fd);
    TRY(reader_prepare(r, p->extent.segment, blocks_ahead(s, size), error));
    uint64_t end = MIN(align_up(p->first + size, BLOCK_BYTES), p->extent.size);
    for (uint64_t at = align_down(p->first, BLOCK_BYTES), step = 0; at < end; at += step) {
        const uint32_t *sums = NULL;
        uint64_t count = 0;
        TRY(find_sums(s, r, at / BLOCK_BYTES, &sums, &count, error));
        step = MIN(MIN(end - at, MAP_BYTES), count * BLOCK_BYTES);
        TRY(verify_mapped(p, at, step, sums, error));
    }
    return TW_OK;
}

tw_status stream_verify_run(stream *s, reader *r, uint64_t size, tw_error *error)
{
    tw_status status = verify_blocks(s, r, size, error);
    return reader_distrust(r, status, blocks_ahead(s, size)) ? verify_blocks(s, r, size, error)
                                                             : status;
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
