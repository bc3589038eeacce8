/* A zip is its entries, each with a local header; then the directory, which repeats the headers;
 * then an end record that says where the directory is. Numbers that outgrow their 32 bits are all
 * ones, and zip64's records have them in full. */
#include "feed/formats/zip.h"

#include "base/numbers.h"

#include <inttypes.h>
#include <isa-l/crc.h>
#include <stdlib.h>
#include <sys/stat.h>

#define LOCAL_MAGIC "PK\3\4"
#define LOCAL_SIZES_OFFSET 26
#define LOCAL_HEADER_MAX_BYTES (ZIP_LOCAL_HEADER_BYTES + 2 * UINT16_MAX)
#define ZSTD_MAGIC "\x28\xb5\x2f\xfd"

#define DIRECTORY_MAX_BYTES (4 * GIB)
#define EXTRA_ZIP64 0x0001
#define EXTRA_UNICODE_NAME 0x7075
#define SYSTEM_UNIX 3

typedef struct __attribute__((packed)) end_record {
    char magic[4];
    uint16_t disk;
    uint16_t directory_disk;
    uint16_t counts[2];
    uint32_t directory_size;
    uint32_t directory_offset;
    uint16_t comment_size;
} end_record;

/* These two lie right before the end record. */
typedef struct __attribute__((packed)) end_records64 {
    char magic[4];
    uint64_t record_size;
    uint16_t versions[2];
    uint32_t disk;
    uint32_t directory_disk;
    uint64_t counts[2];
    uint64_t directory_size;
    uint64_t directory_offset;

    char locator_magic[4];
    char locator[16];
} end_records64;

typedef struct __attribute__((packed)) directory_header {
    char magic[4];
    uint8_t version;
    uint8_t system;
    uint16_t version_needed;
    uint16_t flags;
    uint16_t method;
    uint32_t time;
    uint32_t crc;
    uint32_t packed_size;
    uint32_t size;
    uint16_t name_size;
    uint16_t extra_size;
    uint16_t comment_size;
    uint16_t disk;
    uint16_t internal_attributes;
    uint32_t attributes;
    uint32_t offset;
} directory_header;

#define fail_directory(error) fail(error, TW_CORRUPT, "the zip's directory is damaged")

/* ---- The directory ---- */

typedef struct directory_place {
    uint64_t start;
    uint64_t size;
    uint64_t shift; /* the bytes before the zip proper, as a program that extracts itself has */
} directory_place;

/* `tail` is the end of the file. A comment follows the end record, and may hold its magic. */
static tw_status find_directory(slice tail, uint64_t file_size, directory_place *place,
                                tw_error *error)
{
    end_record end = {0};
    size_t at = tail.size < sizeof end ? 0 : tail.size - sizeof end + 1;
    bool found = false;
    while (!found && at > 0) {
        memcpy(&end, tail.data + --at, sizeof end);
        found =
            memcmp(end.magic, "PK\5\6", 4) == 0 && end.comment_size <= tail.size - at - sizeof end;
    }
    if (!found) {
        return fail(error, TW_CORRUPT,
                    "this is not a zip, or it is truncated: the directory at its end is missing");
    }
    end_records64 wide = {0};
    if (at >= sizeof wide) {
        memcpy(&wide, tail.data + at - sizeof wide, sizeof wide);
    }
    if (memcmp(wide.magic, "PK\6\6", 4) == 0 && memcmp(wide.locator_magic, "PK\6\7", 4) == 0) {
        at -= sizeof wide;
    } else {
        wide = (end_records64){.disk = end.disk,
                               .directory_size = end.directory_size,
                               .directory_offset = end.directory_offset};
    }
    if (wide.disk != 0) {
        return fail(error, TW_UNSUPPORTED,
                    "the zip is split into several files; join them with `zip -s 0`");
    }
    uint64_t directory_end = file_size - tail.size + at;
    if (wide.directory_size > MIN(directory_end, DIRECTORY_MAX_BYTES) ||
        wide.directory_offset > directory_end - wide.directory_size) {
        return fail_directory(error);
    }
    *place = (directory_place){directory_end - wide.directory_size, wide.directory_size};
    place->shift = place->start - wide.directory_offset;
    return TW_OK;
}

static bool read_extras(slice extras, zip_entry *e)
{
    uint16_t head[2]; /* what it is, and its size */
    for (cursor all = {extras}; all.rest.size >= sizeof head && !all.failed;) {
        cursor_copy(&all, head, sizeof head);
        cursor c = {cursor_bytes(&all, head[1])};
        if (head[0] == EXTRA_ZIP64) {
            uint64_t *numbers[] = {&e->size, &e->packed_size, &e->offset};
            for (size_t i = 0; i < COUNT_OF(numbers); i++) {
                if (*numbers[i] == UINT32_MAX) {
                    cursor_copy(&c, numbers[i], sizeof(uint64_t));
                }
            }
        } else if (head[0] == EXTRA_UNICODE_NAME && c.rest.size > 1 + sizeof(uint32_t)) {
            /* It counts only while it is of this name, which an older program may have changed. */
            uint32_t crc = 0;
            cursor_bytes(&c, 1);
            cursor_copy(&c, &crc, sizeof crc);
            if (crc == crc32_gzip_refl(0, (const uint8_t *)e->name.data, e->name.size)) {
                e->name = c.rest;
            }
        }
        if (c.failed) {
            return false;
        }
    }
    return true;
}

/* It goes by the directory's size, as some programs let the count of entries wrap around. */
static tw_status read_entries(zip_directory *z, slice directory, tw_error *error)
{
    for (cursor c = {directory}; c.rest.size > 0;) {
        directory_header h;
        cursor_copy(&c, &h, sizeof h);
        zip_entry e = {cursor_bytes(&c, h.name_size),
                       h.offset,
                       .packed_size = h.packed_size,
                       .size = h.size,
                       .crc = h.crc,
                       .method = h.method,
                       .is_encrypted = h.flags & 1,
                       .is_link = h.system == SYSTEM_UNIX && S_ISLNK(h.attributes >> 16)};
        bool has_extras = read_extras(cursor_bytes(&c, h.extra_size), &e);
        cursor_bytes(&c, h.comment_size);
        if (c.failed || !has_extras || memcmp(h.magic, "PK\1\2", 4) != 0 ||
            (e.offset | e.size | e.packed_size) >= GIB * MIB) {
            return fail_directory(error);
        }
        buffer_append(&z->entries, &e, sizeof e);
    }
    return z->entries.failed ? fail_memory(error) : TW_OK;
}

static int compare_offsets(const void *a, const void *b)
{
    return ORDER(((const zip_entry *)a)->offset, ((const zip_entry *)b)->offset);
}

/* Entries that share their bytes are how a small zip is made to expand without end. */
static tw_status measure_spans(zip_directory *z, directory_place place, tw_error *error)
{
    zip_entry *entries = BUFFER_ITEMS(z->entries, zip_entry);
    size_t count = BUFFER_COUNT(z->entries, zip_entry);
    if (count > 0) {
        qsort(entries, count, sizeof *entries, compare_offsets);
    }
    for (uint64_t end = place.start; count-- > 0; end = entries[count].offset) {
        zip_entry *e = &entries[count];
        e->offset += place.shift;
        if (e->offset + ZIP_LOCAL_HEADER_BYTES + e->packed_size > end) {
            return fail(error, TW_CORRUPT, "the zip is damaged: its entries overlap");
        }
        e->span = MIN(end - e->offset, LOCAL_HEADER_MAX_BYTES + e->packed_size);
    }
    return TW_OK;
}

static tw_status read_text(zip_directory *z, uint64_t offset, uint64_t size, tw_error *error)
{
    buffer_clear(&z->text);
    if (!buffer_extend(&z->text, size)) {
        return fail_memory(error);
    }
    return size > 0 ? z->read(z->context, offset, size, z->text.data, error) : TW_OK;
}

tw_status zip_directory_read(zip_directory *z, tw_error *error)
{
    uint64_t tail_size = MIN(z->file_size, sizeof(end_records64) + sizeof(end_record) + UINT16_MAX);
    uint64_t tail_start = z->file_size - tail_size;
    directory_place place;
    TRY(read_text(z, tail_start, tail_size, error));
    TRY(find_directory(buffer_slice(&z->text), z->file_size, &place, error));
    if (place.start < tail_start) {
        TRY(read_text(z, place.start, place.size, error));
        tail_start = place.start;
    }
    TRY(read_entries(z, (slice){z->text.data + (place.start - tail_start), place.size}, error));
    return measure_spans(z, place, error);
}

void zip_directory_free(zip_directory *z)
{
    buffer_free(&z->entries);
    buffer_free(&z->text);
}

/* ---- An entry's bytes ---- */

tw_status zip_check_readable(const zip_entry *e, tw_error *error)
{
    static const char *const methods[] = {[9] = "Deflate64", [12] = "bzip2", [14] = "LZMA"};
    if (e->is_encrypted) {
        return fail(error, TW_UNSUPPORTED, "the zip is encrypted; extract it with its password");
    }
    if (e->method == ZIP_STORED || e->method == ZIP_DEFLATE || e->method == ZIP_ZSTD) {
        return TW_OK;
    }
    const char *name = e->method < COUNT_OF(methods) ? methods[e->method] : NULL;
    return fail(error, TW_UNSUPPORTED,
                "the zip is compressed with method %u%s%s; only deflate and zstd are read in "
                "place, so extract it, or pack it again with `zip`",
                e->method, name ? ", " : "", name ? name : "");
}

/* It writes at most one byte more than `size`, which shows that the size is wrong. */
static tw_status decompress(decompressor *d, slice packed, char *to, size_t size, tw_error *error)
{
    decompressor_reset(d);
    size_t done = 0;
    for (bool moves = true; moves && done <= size;) {
        size_t left = packed.size;
        size_t made = 0;
        TRY(decompressor_run(d, &packed, to + done, size + 1 - done, &made, error));
        done += made;
        moves = (made > 0 || packed.size < left) && !decompressor_is_between_frames(d);
    }
    return done == size ? TW_OK
                        : fail(error, TW_CORRUPT, "its size is not what the zip's directory says");
}

tw_status zip_unpack(zip_unpacker *u, const zip_entry *e, slice span, buffer *to, tw_error *error)
{
    cursor c = {span};
    uint16_t sizes[2]; /* of the name and the extra fields */
    cursor_bytes(&c, LOCAL_SIZES_OFFSET);
    cursor_copy(&c, sizes, sizeof sizes);
    cursor_bytes(&c, (size_t)sizes[0] + sizes[1]);
    bool is_stored = e->method == ZIP_STORED;
    slice packed = cursor_bytes(&c, is_stored ? e->size : e->packed_size);
    if (c.failed || !slice_starts_with(span, slice_of(LOCAL_MAGIC))) {
        return fail(error, TW_CORRUPT, "its header in the zip is damaged");
    }
    if (!buffer_reserve(to, e->size + 1)) {
        return fail_memory(error);
    }
    char *bytes = to->data + to->size;
    if (is_stored) {
        memcpy(bytes, packed.data, packed.size);
    } else {
        bool is_deflate = e->method == ZIP_DEFLATE;
        decompressor **d = is_deflate ? &u->deflate : &u->zstd;
        if (!*d) {
            TRY(decompressor_open(is_deflate ? &deflate_codec : codec_of(slice_of(ZSTD_MAGIC)), d,
                                  error));
        }
        TRY(decompress(*d, packed, bytes, e->size, error));
    }
    if (crc32_gzip_refl(0, (const uint8_t *)bytes, e->size) != e->crc) {
        return fail(error, TW_CORRUPT, "its checksum in the zip does not match");
    }
    to->size += e->size;
    return TW_OK;
}

void zip_unpacker_close(zip_unpacker *u)
{
    decompressor_close(u->deflate);
    decompressor_close(u->zstd);
    *u = (zip_unpacker){0};
}
