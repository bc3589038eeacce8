/* The decoder table: how the bytes of one field of each sample become a tensor.
 *
 * A decoder gets one whole batch at a time, from any of the loader's threads. Either it works in
 * place, or it writes into a new batch: `output_bytes` for each sample that is not damaged, back to
 * back, and likewise each of its extra results. decoding.h runs a batch's decoders in turn, and
 * adds the index, the labels and the other fields.
 *
 * A new decoder is a file in this folder, and a line in feed/kinds.c. */
#pragma once

#include "feed/batch.h"
#include "feed/formats/names.h"

typedef struct decoder decoder;

/* One batch on its way through a decoder. */
typedef struct decode_job {
    uint64_t seed; /* the epoch's */
    const tw_batch *from;
    tw_batch *to;    /* the same batch, if the decoder works in place */
    unsigned column; /* the decoder's field, in both batches */

    /* Not if it works in place. */
    char **damage;        /* for each sample, why it does not decode, or NULL; some may be set */
    bool *counted;        /* decoder_finish has seen the damage */
    unsigned first_extra; /* the column of `to` for the decoder's first extra result */
    tw_status (*complete)(struct decode_job *job, void *stream, tw_error *error); /* or NULL */
    const struct decoding *all;
} decode_job;

/* An operation that would do nothing may be NULL. The thread has entered the GPU, if any, for
 * `open`, `close` and `decode`. */
typedef struct decoder_ops {
    const char *name; /* what it takes the samples for, in the plural */

    /* Capabilities. */
    bool reads_host_memory;      /* its input stays on the host, and is pinned if there is a GPU */
    bool reads_on_demand;        /* it needs only parts of its field; see samples_defer */
    bool is_slow;                /* decoding a batch takes much longer than reading it */
    uint64_t prefetch_max_bytes; /* for the batches that are ready; 0 for the loader's default */

    bool (*is_asked_for)(const tw_loader_options *options);

    /* Where a source has several fields of bytes, it takes one of these, like "jpg;png". */
    const char *field_names;

    /* Says which names it takes. The filter starts as zeros, which take all. */
    tw_status (*choose_names)(const tw_loader_options *options, name_filter *filter,
                              tw_error *error);

    /* Before the samples are listed, so that a mistake in the options costs no listing. `close`
     * follows if it has set `state`, even after a failure. */
    tw_status (*open)(decoder *d, const tw_loader_options *options, tw_error *error);
    void (*close)(decoder *d);

    /* With a source, once `column` is known: checks the field, and may set what `open` does. */
    tw_status (*take_field)(decoder *d, tw_source *source, const field *f, tw_error *error);

    tw_status (*decode)(decoder *d, decode_job *job, tw_error *error);
    void (*add_stats)(const decoder *d, tw_loader_stats *stats);
} decoder_ops;

struct decoder {
    /* The loader sets these. */
    const decoder_ops *ops;
    const gpu *gpu; /* of the delivered batches, or NULL */
    engine *engine; /* it has the memory budget, counts fallbacks, and says when to stop */
    const samples *samples;
    const schema *fields;    /* of the batches that it gets; empty until the samples are listed */
    unsigned column;         /* its own among them */
    const decoder *previous; /* which is open before it, or NULL */

    /* `open` sets these. */
    array_type type;       /* of one decoded sample */
    uint64_t output_bytes; /* of the same; 0 if the decoder works in place */
    schema extras;         /* more results, each a named TW_KIND_NUMBER */
    bool channels_last;
    bool skips_damaged; /* else a damaged sample fails its batch */
    void *state;
};

/* A `take_field` for decoders of encoded files. */
tw_status decoder_take_bytes(decoder *d, tw_source *source, const field *f, tw_error *error);

/* ---- For decoders that make a new batch ---- */

/* The bytes of any field of the job's sample `i`. */
static inline slice decode_field(const decode_job *job, unsigned column, uint32_t i)
{
    const tw_field *from = &job->from->columns[column];
    uint64_t unit = batch_offset_unit(job->from, column);
    return (slice){(const char *)from->data + (uint64_t)from->offsets[i] * unit,
                   (uint64_t)(from->offsets[i + 1] - from->offsets[i]) * unit};
}

static inline slice decode_input(const decode_job *job, uint32_t i)
{
    return decode_field(job, job->column, i);
}

/* The number by which the format knows the job's sample `i`. */
static inline uint64_t decode_sample_number(const decoder *d, const decode_job *job, uint32_t i)
{
    return d->samples->source ? BUFFER_ITEMS(job->from->origins, uint64_t)[i]
                              : (uint64_t)job->from->view.index[i];
}

/* Decides all that is random about a sample in this epoch. */
static inline uint64_t decode_key(const decode_job *job, uint32_t i)
{
    return mix64(mix64(job->seed + 3) + (uint64_t)job->from->view.index[i]);
}

/* Where the results go, on the batch's device. */
static inline uint8_t *decode_output(const decode_job *job)
{
    return job->to->columns[job->column].data;
}

static inline uint8_t *decode_extra(const decode_job *job, unsigned extra)
{
    return job->to->columns[job->first_extra + extra].data;
}

/* Takes the status of decoding sample `i`. TW_CORRUPT is kept in the job, and becomes TW_OK. */
tw_status decode_note_damage(decode_job *job, uint32_t i, tw_status status, tw_error *error);

/* Moves results together that were written as if no sample were damaged. With a stream they are on
 * the GPU, and it only queues the copies. */
tw_status decode_close_gaps(const decode_job *job, uint8_t *results, uint64_t sample_bytes,
                            void *stream, tw_error *error);

/* The last step of `decode`, given its status so far.
 * On a GPU it waits for `stream`, even after a failure, as that may still use both
 * batches. */
tw_status decoder_finish(const decoder *d, decode_job *job, tw_status status, void *stream,
                         tw_error *error);
