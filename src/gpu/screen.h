/* What `mark` needs to screen a GPU: patterns that are written and compared on the GPU itself, its
 * free memory, and copies to another GPU. The calling thread must have entered the GPU. */
#pragma once

#include "gpu/gpu.h"

/* Word i is (a hash of seed + i, and `keep`) xor `flip`. */
typedef struct screen_pattern {
    uint64_t seed, keep, flip;
} screen_pattern;

/* Zero is a closed one. */
typedef struct screen {
    void *kernel;
    void *stream;
    uint64_t counter; /* of the words of 8 bytes that differed, in the GPU's memory */
} screen;

tw_status screen_open(screen *s, const gpu *g, void *stream, tw_error *error);
void screen_close(screen *s);

/* These three only queue their work. Bytes past the last whole word are left out. */
tw_status screen_write(const screen *s, uint64_t address, uint64_t size, screen_pattern p,
                       tw_error *error);
tw_status screen_check(const screen *s, uint64_t address, uint64_t size, screen_pattern p,
                       tw_error *error);
tw_status screen_compare(const screen *s, uint64_t address, uint64_t reference, uint64_t size,
                         tw_error *error);

/* Waits, and gives the mismatches since it was opened. */
tw_status screen_count(const screen *s, uint64_t *mismatches, tw_error *error);

tw_status screen_free_bytes(uint64_t *bytes, tw_error *error);

/* Lets the current GPU reach another's memory. False if their copies must go through the host. */
bool screen_link(const gpu *to);

tw_status screen_queue_peer_copy(const gpu *to_gpu, uint64_t to, const gpu *from_gpu, uint64_t from,
                                 size_t size, void *stream, tw_error *error);
