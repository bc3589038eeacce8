/* The parts of a JPEG's scan, for the decoders that read its codes without libjpeg. */
#pragma once

#include "base/buffer.h"
#include "gpu/huffman.h"

/* `counts` has the number of codes of each length from 1 to 16. False if they do not fit. */
bool huffman_build(huffman_table *table, const uint8_t *counts, const uint8_t *symbols);

/* Copies a scan, which `*rest` starts with, without its stuffed zeros and restart markers. `to`
 * needs room for all of `*rest`. It replaces `interval_ends` with the bit at which each restart
 * interval ends, a uint32_t each, and leaves `*rest` at the next marker. False if there is no such
 * marker, if a restart marker is out of turn, or if memory runs out. */
bool jpeg_scan_copy(slice *rest, uint8_t *to, buffer *interval_ends);

/* Of a scan that was copied. */
static inline uint32_t jpeg_scan_bits(const buffer *interval_ends)
{
    return BUFFER_ITEMS(*interval_ends, uint32_t)[BUFFER_COUNT(*interval_ends, uint32_t) - 1];
}
