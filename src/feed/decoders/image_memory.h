/* The part of the memory budget for images and masks that the CPU is decoding. Each worker keeps a
 * buffer for small ones. Larger ones share the rest, and wait for their turn. */
#pragma once

#include "feed/decoders/decoder.h"

#include <pthread.h>

typedef struct image_memory {
    uint64_t kept_bytes;      /* for each worker */
    uint64_t large_bytes_max; /* for all larger images at once, unless there is only one */

    pthread_mutex_t mutex;
    pthread_cond_t room;
    uint64_t large_bytes; /* under the mutex */
} image_memory;

void image_memory_open(image_memory *m, uint64_t budget_bytes, unsigned workers);

/* Around the decoding of one image. Before the second, the worker frees its buffers if they have
 * grown past `kept_bytes`. */
void image_memory_take(image_memory *m, uint64_t bytes);
void image_memory_give(image_memory *m, uint64_t bytes);

/* Of a decoder of images. */
image_memory *images_memory(const decoder *d);
