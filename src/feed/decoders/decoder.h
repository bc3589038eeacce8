/* The decoder table: how the bytes of a sample's first field become a tensor.
 *
 * A decoder gets one whole batch at a time, from any of the loader's threads. Either it works in
 * place, or it makes a new batch. Then it writes `output_bytes` for each sample that is not
 * damaged, back to back, and decoder_finish adds the index, the labels and the other fields.
 *
 * A new decoder is a file in this folder, and a line in feed/kinds.c. */
#pragma once

#include "feed/batch.h"

typedef struct decoder decoder;

/* One batch on its way through a decoder. */
typedef struct decode_job {
    uint64_t seed; /* the epoch's */
    const tw_batch *from;
    tw_batch *to;  /* the same batch, if the decoder works in place */
    char **damage; /* for each sample, why it does not decode, or NULL; not if it works in place */
} decode_job;

/* An operation that would do nothing may be NULL. The thread has entered the GPU, if any, for
 * `open`, `close` and `decode`. */
typedef struct decoder_ops {
    const char *name; /* what it takes the samples for, in the plural */

    /* Capabilities. */
    bool reads_host_memory;      /* its input stays on the host, and is pinned if there is a GPU */
    bool is_slow;                /* decoding a batch takes much longer than reading it */
    uint64_t prefetch_max_bytes; /* for the batches that are ready; 0 for the loader's default */

    bool (*is_asked_for)(const tw_loader_options *options);

    /* Says which names it takes. The filter starts as zeros, which take all. */
    tw_status (*choose_names)(const tw_loader_options *options, name_filter *filter,
                              tw_error *error);

    /* Before the samples are listed, so that a mistake in the options costs no listing. `close`
     * follows if it has set `state`, even after a failure. */
    tw_status (*open)(decoder *d, const tw_loader_options *options, tw_error *error);
    void (*close)(decoder *d);

    tw_status (*decode)(decoder *d, decode_job *job, tw_error *error);
    void (*add_stats)(const decoder *d, tw_loader_stats *stats);
} decoder_ops;

struct decoder {
    /* The loader sets these. */
    const decoder_ops *ops;
    const gpu *gpu; /* of the delivered batches, or NULL */
    engine *engine; /* it has the memory budget, counts fallbacks, and says when to stop */
    const samples *samples;

    /* `open` sets these. */
    array_type type;       /* of one decoded sample */
    uint64_t output_bytes; /* of the same; 0 if the decoder works in place */
    bool channels_last;
    bool skips_damaged; /* else a damaged sample fails its batch */
    void *state;
};

/* Decodes `*batch`, and may replace it with one from `pool`. The caller releases what is there
 * afterwards, even after a failure. */
tw_status decoder_run(decoder *d, uint64_t seed, batch_pool *pool, tw_batch **batch,
                      tw_error *error);

/* ---- For decoders that make a new batch ---- */

/* The encoded bytes of the job's sample `i`. */
static inline slice decode_input(const decode_job *job, uint32_t i)
{
    const tw_batch_view *from = &job->from->view;
    return (slice){(const char *)from->data + from->offsets[i],
                   (size_t)(from->offsets[i + 1] - from->offsets[i])};
}

/* Takes the status of decoding sample `i`. TW_CORRUPT is kept in the job, and becomes TW_OK. */
tw_status decode_note_damage(decode_job *job, uint32_t i, tw_status status, tw_error *error);

/* The last step of `decode`, given its status so far. It completes the new batch from input in host
 * memory. On a GPU it waits for `stream`, even after a failure, as that may still use both
 * batches. */
tw_status decoder_finish(const decoder *d, decode_job *job, tw_status status, void *stream,
                         tw_error *error);
