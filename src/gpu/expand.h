/* Turns rows of compact tokens into what a language model takes. The kernel and the host's loop
 * share this. It includes nothing, as NVRTC has no C library.
 *
 * A batch's rows lie back to back, and are cut into *segments*: a part of one document, or the
 * padding that ends a row. Positions count from 0 in each segment. */
#pragma once

#ifdef __CUDACC__
#define EXPAND_SHARED static __device__
#else
#define EXPAND_SHARED static inline
#endif

#define EXPAND_IGNORED (-100) /* the label that PyTorch's losses leave out */
#define EXPAND_BLOCK_THREADS 256

/* The bits of a segment's kind. The lowest four hold the bytes of each token, or 0 for padding. */
#define SEGMENT_WIDTH 15U
#define SEGMENT_SIGNED 16U
#define SEGMENT_UNLEARNED 32U /* its tokens are no labels */

/* A run of tokens that are alike. A segment has several if a loss mask divides it. */
typedef struct expand_run {
    unsigned start;    /* in the batch, in tokens. The next run's is where it ends */
    unsigned position; /* of its first token, in its segment */
    unsigned source;   /* of its tokens, in bytes from `tokens`; their width divides it */
    unsigned kind;
} expand_run;

/* The addresses are the device's. */
typedef struct expand_job {
    unsigned long long runs; /* `run_count` of them, and one more that ends the last */
    unsigned long long tokens;
    unsigned long long input_ids;
    unsigned long long labels;
    unsigned long long position_ids;
    unsigned long long attention_mask; /* or 0 */
    unsigned long long complaint;      /* an unsigned, which gets 1 + the place of some bad id */
    unsigned long long vocabulary;     /* ids lie below it */
    long long pad_token;
    unsigned run_count;
    unsigned total; /* of tokens */
} expand_job;

EXPAND_SHARED long long expand_token(const void *tokens, unsigned kind, unsigned i)
{
    switch (kind & (SEGMENT_WIDTH | SEGMENT_SIGNED)) {
    case 1:
        return ((const unsigned char *)tokens)[i];
    case 1 | SEGMENT_SIGNED:
        return (long long)((const signed char *)tokens)[i];
    case 2:
        return ((const unsigned short *)tokens)[i];
    case 2 | SEGMENT_SIGNED:
        return ((const short *)tokens)[i];
    case 4:
        return ((const unsigned *)tokens)[i];
    case 4 | SEGMENT_SIGNED:
        return ((const int *)tokens)[i];
    default:
        return ((const long long *)tokens)[i];
    }
}

/* Writes the batch's token `at`, which lies in the run. */
EXPAND_SHARED void expand_one(const expand_job *job, expand_run run, unsigned at)
{
    unsigned within = at - run.start;
    long long position = run.position + within;
    int is_real = (run.kind & SEGMENT_WIDTH) != 0;
    long long id = job->pad_token;
    // NOLINTBEGIN(performance-no-int-to-ptr)
    if (is_real) {
        id = expand_token((const void *)(job->tokens + run.source), run.kind, within);
        if ((unsigned long long)id >= job->vocabulary) {
            *(unsigned *)job->complaint = at + 1;
        }
    }
    int is_learned = is_real && position > 0 && !(run.kind & SEGMENT_UNLEARNED);
    ((long long *)job->input_ids)[at] = id;
    ((long long *)job->labels)[at] = is_learned ? id : EXPAND_IGNORED;
    ((long long *)job->position_ids)[at] = position;
    if (job->attention_mask) {
        ((long long *)job->attention_mask)[at] = is_real;
    }
    // NOLINTEND(performance-no-int-to-ptr)
}

/* The run that holds the batch's token `at`. */
EXPAND_SHARED unsigned expand_find_run(const expand_run *runs, unsigned count, unsigned at)
{
    unsigned low = 0;
    while (count - low > 1) {
        unsigned middle = (low + count) / 2;
        if (runs[middle].start <= at) {
            low = middle;
        } else {
            count = middle;
        }
    }
    return low;
}
