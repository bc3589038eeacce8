/* Which decoder takes a JPEG that all of them can decode. Neither timing nor the rest of the batch
 * has a say. The hardware's share follows from the file, its crop and the GPU's model. The CUDA
 * cores and the CPU divide the rest by the rank's cores, and both give the same pixels. */
#pragma once

#include "feed/decoders/views.h"

/* In the order in which a batch sets them to work. */
typedef enum decode_method {
    BY_HARDWARE,
    BY_CUDA,
    BY_CPU,
    DECODE_METHODS,
} decode_method;

/* The CUDA cores take no larger file. */
#define CUDA_FILE_MAX_BYTES (30 * MIB)

/* What decodes a share. One at least is not 0. */
typedef struct shares {
    unsigned hardware_decoders;
    unsigned multiprocessors;
    unsigned cores;
} shares;

/* Of a rank's cores, those that are left when reading and the GPU's decoders are served. */
unsigned shares_spare_cores(unsigned cores);

/* `key` is the sample's. */
decode_method shares_choose(const shares *s, const views *v, uint64_t key, const image_facts *facts,
                            slice file);
