/* The table of the kinds of loaders: of one dataset's samples, of rows of tokens, and of a mix.
 *
 * loader.c has the public functions. It checks the options, refuses a loader in the child of a
 * fork, counts what is delivered, and leaves the rest to the kind. */
#pragma once

#include "gpu/gpu.h"

#include <jansson.h>

/* The options have this version's size, and their defaults. */
typedef struct loader_request {
    const char *address;
    tw_loader_options options;
    tw_transfer_options transfer;
    bool wants_short_blocks; /* then the options have TW_SHUFFLE_BLOCKS */
} loader_request;

typedef struct loader_facts {
    const gpu *gpu;
    uint64_t samples;
    uint64_t batches;
    const char *warning;
} loader_facts;

/* Where a loader stands in its epoch. */
typedef enum loader_stage {
    BETWEEN_EPOCHS,
    LOADED,
    UNDER_WAY,
} loader_stage;

/* Most are as the public functions of the same names. */
typedef struct loader_ops {
    bool (*is_asked_for)(const tw_loader_options *options);

    /* `close` follows if it has set `*loader`, even after a failure. */
    tw_status (*open)(loader_request *request, void **loader, tw_error *error);
    void (*close)(void *loader);

    void (*describe)(const void *loader, loader_facts *facts);
    const char *(*class_name)(const void *loader, uint32_t label); /* may be NULL */

    tw_status (*set_ranks)(void *loader, uint32_t rank, uint32_t world_size, tw_error *error);
    void (*start)(void *loader, uint64_t epoch);

    /* Adds to `*waited_ns` if it has to wait. */
    tw_status (*next)(void *loader, int timeout_ms, tw_batch **batch, int64_t *waited_ns,
                      tw_error *error);

    tw_status (*save_state)(void *loader, uint64_t epoch, json_t **state, tw_error *error);

    /* `states` is an array of one or more objects. They are equal, unless they have a "rank". */
    tw_status (*load_state)(void *loader, json_t *states, uint64_t *epoch, tw_error *error);

    /* Adds to the first. The second has this version's size, and is zeros otherwise. */
    void (*get_stats)(void *loader, tw_loader_stats *stats, tw_transfer_stats *transfer);

    /* False past a mix's last source. It may be NULL. */
    bool (*get_mix_stats)(void *loader, uint32_t source, tw_mix_stats *stats);
} loader_ops;

/* Adds the requests that a dataset has cost since it had cost `before`. */
static inline void add_requests(tw_transfer_stats *sum, const tw_transfer_stats *now,
                                const tw_transfer_stats *before)
{
    sum->s3_requests += now->s3_requests - before->s3_requests;
    sum->s3_retries += now->s3_retries - before->s3_retries;
    sum->s3_bytes += now->s3_bytes - before->s3_bytes;
    sum->cached_bytes += now->cached_bytes - before->cached_bytes;
}
