/* The kind of loader whose batches are one dataset's samples. A mix of samples is made of these. */
#pragma once

#include "feed/loader_kind.h"
#include "feed/prefetch.h"

typedef struct sample_loader {
    feed feed;
    prefetcher prefetcher;
    loader_stage stage;
    uint64_t batches_done; /* in the order's epoch */
} sample_loader;

extern const loader_ops samples_loader;
