/* The segment format. See docs/internals/formats.md.
 *
 *     header | frame | frame | ...        frame = frame header | objects' bytes | directory
 *
 * A frame holds what one commit wrote. Its header gives the lengths that lead to the directory and
 * to the next frame, so nothing is ever found by searching. Keys sit in the directory, not between
 * the objects, so that samples of a round size stay aligned to the lines that PCIe carries. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

#define SEGMENTS_NAME "segments"
#define SEGMENT_MAGIC "TWSEG\r\n"
#define SEGMENT_VERSION 1
#define SEGMENT_PATH_BYTES 32

/* More than a segment's header and one frame's header take, with their padding. */
#define SEGMENT_OVERHEAD_BYTES 256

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

typedef struct file_span {
    uint64_t offset;
    uint64_t size;
} file_span;

/* Of either kind of header. */
uint32_t header_crc(const void *header);

/* Where the next frame starts, after bytes that end here. */
uint64_t frame_after(uint64_t end);

/* For qsort and bsearch, over uint32_t or structs that start with one. */
int segment_id_compare(const void *a, const void *b);

/* Sorts an array of uint32_t. */
void segment_ids_sort(buffer *ids);

/* The item with this id in an ascending array of such items, or NULL. */
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define SEGMENT_FIND(list, type, id) ((type *)segment_find(&(list), sizeof(type), id))
void *segment_find(const buffer *list, size_t item_size, uint32_t id);

/* Relative to the store's folder. */
void segment_path(uint32_t id, char path[SEGMENT_PATH_BYTES]);

/* 0 if the file's name is not a segment's. */
uint32_t segment_id_of_name(const char *name);

static inline uint64_t extent_alignment(uint64_t size)
{
    return size >= MIB ? DIRECT_ALIGN : 16;
}
