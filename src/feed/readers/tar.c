/* The format "webdataset": tar archives, in the ustar, GNU and pax forms; plain, gzip or zstd.
 *
 * A tar is a run of 512-byte blocks: a header, then the member's bytes, and at the end blocks of
 * zeros. It has no directory, so indexing visits every header. A name or a size that does not fit
 * in a header comes before it, in a member of its own. libarchive takes ten times as long for a
 * header, and does not say where a member's bytes lie. */
#include "base/scan.h"
#include "feed/formats/names.h"
#include "feed/readers/member_rows.h"
#include "feed/readers/stream_groups.h"

#include <inttypes.h>

#define TAR_BLOCK_BYTES 512
#define EXTENSION_MAX_BYTES (16 * MIB)

/* Past a member of this size, a local file is read only at the next header. */
#define LARGE_MEMBER_BYTES (32 * KIB)
#define HEADER_READ_BYTES (4 * KIB)

typedef struct tar_header {
    char name[100];
    char mode[8];
    char owner[16];
    char size[12];
    char time[12];
    char checksum[8];
    char type;
    char link[100];
    char magic[8];
    char owner_names[64];
    char device[16];
    char prefix[155];
    char padding[12];
} tar_header;

_Static_assert(sizeof(tar_header) == TAR_BLOCK_BYTES, "a header is one block");

typedef struct tar_walk {
    member_list list;
    byte_stream stream;
    size_t usual_read_bytes;

    /* What earlier headers have said of the next member. */
    buffer name;
    buffer link;
    bool has_size;
    uint64_t size;
    bool is_sparse;
} tar_walk;

static file_role role_of(const reader_ops *format, slice name)
{
    slice ending = name_extension(name_without_compression(name));
    if (name_is_among(ending, slice_of("tar;tgz;tzst"))) {
        return ROLE_DATA;
    }
    /* img2dataset leaves 00000.parquet and 00000_stats.json, and other tools an index or sizes. */
    slice last = name_last_part(name);
    bool is_numbered = take_while(&last, isdigit).size > 0;
    bool is_side = is_numbered ? name_is_among(last, slice_of(".parquet;_stats.json"))
                               : name_is_among(last, slice_of("sizes.json;_info.json;wids.json"));
    return is_side || name_is_among(ending, slice_of("idx;index")) ? ROLE_SIDE : ROLE_NONE;
}

/* ---- Headers ---- */

static slice text_in(const char *place, size_t size)
{
    return (slice){place, strnlen(place, size)};
}

/* Octal digits, or GNU's base 256. */
static bool read_number(const char *place, size_t size, uint64_t *number)
{
    *number = 0;
    if ((uint8_t)place[0] == 0x80) {
        for (size_t i = 1; i < size && *number < GIB * MIB; i++) {
            *number = *number << 8 | (uint8_t)place[i];
        }
        return *number < GIB * MIB;
    }
    size_t at = 0;
    while (at < size && place[at] == ' ') {
        at++;
    }
    for (; at < size && place[at] >= '0' && place[at] <= '7'; at++) {
        *number = *number * 8 + (uint64_t)(place[at] - '0');
    }
    return at == size || place[at] == ' ' || place[at] == '\0';
}

static uint32_t sum_bytes(const void *data, size_t size)
{
    uint32_t sum = 0;
    for (size_t i = 0; i < size; i++) {
        sum += ((const uint8_t *)data)[i];
    }
    return sum;
}

/* The checksum counts its own place as spaces. Some old programs summed signed bytes. */
static bool is_sound(const tar_header *h, uint32_t sum)
{
    uint64_t stated = 0;
    sum += (uint32_t)sizeof h->checksum * ' ' - sum_bytes(h->checksum, sizeof h->checksum);
    if (!read_number(h->checksum, sizeof h->checksum, &stated)) {
        return false;
    }
    uint32_t signed_sum = sum;
    for (size_t i = 0; stated != sum && i < sizeof *h; i++) {
        signed_sum -= ((const uint8_t *)h)[i] > INT8_MAX ? UINT8_MAX + 1 : 0;
    }
    return stated == signed_sum;
}

static tw_status fail_header(const tar_walk *w, uint64_t position, tw_error *error)
{
    if (position == 0) {
        return fail(error, TW_CORRUPT, "this is not a tar archive");
    }
    return fail(error, TW_CORRUPT,
                "the tar header at byte %" PRIu64 " is damaged, after %zu members", position,
                BUFFER_COUNT(w->list.members, archive_member));
}

static tw_status fail_truncated(const tar_walk *w, tw_error *error)
{
    return fail(error, TW_CORRUPT,
                "the archive is truncated: it stops at byte %" PRIu64
                ", after %zu members, without the mark that ends a tar",
                w->stream.position + w->stream.window.size,
                BUFFER_COUNT(w->list.members, archive_member));
}

/* Records like "30 path=a/long/name.jpg\n", whose number counts the whole record. */
static bool read_pax(tar_walk *w, slice records)
{
    while (records.size > 0 && records.data[0] != '\0') {
        slice rest = records;
        slice digits = text_cut(&rest, ' ');
        uint64_t size = 0;
        if (!text_number(digits, &size) || size > records.size || size < digits.size + 2) {
            return false;
        }
        slice value = {rest.data, size - digits.size - 2};
        slice key = text_cut(&value, '=');
        records = slice_from(records, size);
        if (slice_is(key, "path") || slice_is(key, "GNU.sparse.name")) {
            buffer_set(&w->name, value);
        } else if (slice_is(key, "linkpath")) {
            buffer_set(&w->link, value);
        } else if (slice_is(key, "size")) {
            if (!text_number(value, &w->size) || w->size >= GIB * MIB) {
                return false;
            }
            w->has_size = true;
        }
        w->is_sparse |= slice_starts_with(key, slice_of("GNU.sparse."));
    }
    return true;
}

/* Leaves a member's bytes at the start of the window. */
static tw_status peek(tar_walk *w, uint64_t size, slice *bytes, tw_error *error)
{
    TRY(byte_stream_need(&w->stream, size, error));
    *bytes = (slice){w->stream.window.data, size};
    return w->stream.window.size < size ? fail_truncated(w, error) : TW_OK;
}

static tw_status read_extension(tar_walk *w, char type, uint64_t size, tw_error *error)
{
    uint64_t position = w->stream.position - TAR_BLOCK_BYTES;
    if (size > EXTENSION_MAX_BYTES) {
        return fail_header(w, position, error);
    }
    slice bytes;
    TRY(peek(w, size, &bytes, error));
    if (type == 'L' || type == 'K') {
        buffer_set(type == 'L' ? &w->name : &w->link, text_in(bytes.data, bytes.size));
        return TW_OK;
    }
    return read_pax(w, bytes) ? TW_OK : fail_header(w, position, error);
}

/* ---- Members ---- */

static tw_status add_file(tar_walk *w, slice name, uint64_t size, tw_error *error)
{
    archive_member m = {w->stream.position, size,
                        w->stream.codec ? PACKING_STREAMED : PACKING_PLAIN};
    if (member_may_be_label(name, size)) {
        slice text;
        TRY(peek(w, size, &text, error));
        m.is_number = member_parse_label(text, &m.number);
    }
    return members_add(&w->list, name, m, error);
}

/* Sets `*size` to the bytes that follow the header. */
static tw_status add_member(tar_walk *w, const tar_header *h, uint64_t *size, tw_error *error)
{
    if (w->name.size == 0) {
        /* GNU's own form has other facts where POSIX has the prefix. */
        if (h->prefix[0] && memcmp(h->magic, "ustar", sizeof "ustar") == 0) {
            buffer_add(&w->name, text_in(h->prefix, sizeof h->prefix));
            buffer_add_byte(&w->name, '/');
        }
        buffer_add(&w->name, text_in(h->name, sizeof h->name));
    }
    if (w->link.size == 0) {
        buffer_add(&w->link, text_in(h->link, sizeof h->link));
    }
    if (w->name.failed || w->link.failed) {
        return fail_memory(error);
    }
    slice name = buffer_slice(&w->name);
    *size = h->type >= '1' && h->type <= '6' ? 0 : w->has_size ? w->size : *size;
    if (h->type == 'S' || h->type == 'M' || w->is_sparse) {
        return fail(error, TW_UNSUPPORTED,
                    "%.*s is a sparse file, or is continued from another volume; pack the archive "
                    "again without `--sparse` and `--multi-volume`",
                    SLICE_ARG(name));
    }
    if (h->type == '0' || h->type == '\0' || h->type == '7') {
        return add_file(w, name, *size, error);
    }
    if (h->type == '1') {
        return members_add_link(&w->list, name, buffer_slice(&w->link), error);
    }
    if (h->type == '2') {
        members_leave_out(&w->list, name, "a symbolic link; `tar -h` packs the file instead");
    }
    return TW_OK;
}

static tw_status read_entry(tar_walk *w, uint32_t sum, tw_error *error)
{
    byte_stream *s = &w->stream;
    tar_header h;
    memcpy(&h, s->window.data, sizeof h);
    uint64_t size = 0;
    if (!is_sound(&h, sum) || !read_number(h.size, sizeof h.size, &size)) {
        return fail_header(w, s->position, error);
    }
    byte_stream_take(s, sizeof h);
    if (h.type == 'x' || h.type == 'X' || h.type == 'L' || h.type == 'K') {
        TRY(read_extension(w, h.type, size, error));
    } else if (h.type != 'g') {
        TRY(add_member(w, &h, &size, error));
        buffer_clear(&w->name);
        buffer_clear(&w->link);
        w->has_size = false;
    }
    /* Small members may lie between the large ones, so reads grow only step by step. */
    bool skips = size >= LARGE_MEMBER_BYTES && !s->codec && !byte_stream_is_remote(s->file);
    s->read_bytes = skips ? HEADER_READ_BYTES : MIN(s->read_bytes + size, w->usual_read_bytes);
    bool reached = false;
    TRY(byte_stream_seek(s, s->position + align_up(size, TAR_BLOCK_BYTES), &reached, error));
    return reached ? TW_OK : fail_truncated(w, error);
}

/* It goes on past the mark at the end, as `cat` may have joined several archives. */
static tw_status walk(tar_walk *w, tw_error *error)
{
    byte_stream *s = &w->stream;
    w->usual_read_bytes = s->read_bytes;
    s->notes_points = true;
    for (bool is_marked = false;;) {
        TRY(byte_stream_need(s, TAR_BLOCK_BYTES, error));
        if (s->window.size < TAR_BLOCK_BYTES) {
            if (s->position == 0) {
                return fail_header(w, 0, error);
            }
            bool is_whole = is_marked && sum_bytes(s->window.data, s->window.size) == 0;
            return is_whole ? TW_OK : fail_truncated(w, error);
        }
        uint32_t sum = sum_bytes(s->window.data, TAR_BLOCK_BYTES);
        is_marked = sum == 0;
        if (is_marked) {
            byte_stream_take(s, TAR_BLOCK_BYTES);
        } else {
            TRY(read_entry(w, sum, error));
        }
    }
}

static tw_status index_file(const index_request *request, file_index *x, tw_error *error)
{
    tar_walk w = {{request, x, .splits_at_first_dot = true}};
    tw_status status = byte_stream_open(&w.stream, request->file, error);
    status = status == TW_OK ? walk(&w, error) : status;
    status = status == TW_OK ? member_rows_index(&w.list, &w.stream, error) : status;
    byte_stream_close(&w.stream);
    members_free(&w.list);
    buffer_free(&w.name);
    buffer_free(&w.link);
    return status;
}

const reader_ops webdataset_reader = {
    .name = "webdataset",
    .version = 1,
    .prefers_blocks = true,
    .cuts_groups = true,
    .role_of = role_of,
    .index = index_file,
    .open = member_rows_open,
    .next = member_rows_next,
    .close = member_rows_close,
    .measure = stream_group_measure,
};
