/* Ranges for parts of objects. A checksum covers a block, so a part is read out to the edges of the
 * blocks that it touches, and trimmed as it is delivered. fine_sums.h narrows such reads. */
#pragma once

#include "transfer/engine.h"

/* No range crosses a multiple of this in its extent. */
#define SLICE_BYTES (64 * KIB)

/* Where some objects' bytes lie. Start it as {.dataset = d}. */
typedef struct slicer {
    const dataset *dataset;
    buffer extents;
    bool joins; /* parts that follow each other in one block share a read of it: CHECK_WITH_NEXT */
} slicer;

/* Objects are added in their order. With `load`, checksums are read now and not at their first use,
 * so that threads can share the slicer. */
tw_status slicer_add_object(slicer *s, uint64_t sample, bool load, tw_error *error);

/* Appends the ranges that put `size` bytes of an object, from `offset` on, at `target`. */
tw_status slicer_add_ranges(slicer *s, uint64_t sample, uint64_t offset, uint64_t size,
                            uint64_t target, buffer *ranges, tw_error *error);

/* It can be used again afterwards. */
void slicer_free(slicer *s);
