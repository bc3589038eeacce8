/* What happens to a batch after it is read: its decoders, each on one field, and its way from host
 * memory to the GPU.
 *
 * Decoder k takes column k. A new batch has the same columns, with the decoders' extra results
 * after the decoded ones. */
#pragma once

#include "feed/decoders/decoder.h"

#define DECODERS_MAX 8

/* Starts as zeros, which may be closed too. It must not move. */
typedef struct decoding {
    decoder decoders[DECODERS_MAX];
    unsigned count;

    /* Of all the decoders together. */
    bool reads_host_memory;
    bool is_slow;
    uint64_t prefetch_max_bytes;

    /* The loader fills `input`, and decoding_settle sets the rest. */
    schema input;
    schema output;
    unsigned columns; /* that are read; any past `input` are only to be checked */
    unsigned extras;
    uint64_t output_bytes; /* of one sample's results */
    bool makes_batches;
    const gpu *gpu;
    engine *engine;
    void *stream; /* for batches that only have to be copied to the GPU */
} decoding;

tw_status decoding_add(decoding *all, const decoder_ops *ops, tw_error *error);

/* Once the decoders are open. The thread has entered the GPU, if any, for these three. */
tw_status decoding_settle(decoding *all, const gpu *g, engine *e, unsigned columns,
                          tw_error *error);
void decoding_close(decoding *all);

/* Decodes `*batch`, and may replace it with one from `pool`. The caller releases what is there
 * afterwards, even after a failure. */
tw_status decoding_run(decoding *all, uint64_t seed, batch_pool *pool, tw_batch **batch,
                       tw_error *error);

void decoding_add_stats(const decoding *all, tw_loader_stats *stats);
