#include "gpu/expansion.h"

#include "gpu/driver.h"

tw_status expansion_launch(const gpu *g, const expand_job *job, void *stream, tw_error *error)
{
    expand_job copy = *job;
    void *arguments[] = {&copy};
    unsigned blocks = (unsigned)divide_up(job->total, EXPAND_BLOCK_THREADS);
    return driver_check(driver.cuLaunchKernel(g->expand, blocks, 1, 1, EXPAND_BLOCK_THREADS, 1, 1,
                                              0, stream, arguments, NULL),
                        "launch the expand kernel", error);
}

/* expand_one for a whole run, in a loop that the compiler vectorises once `kind` is a constant.
 * Returns whether all ids are sound. */
static inline __attribute__((always_inline)) bool widen(const expand_job *job, expand_run run,
                                                        unsigned count, unsigned kind)
{
    const void *tokens = pointer_to(job->tokens + run.source);
    int64_t *restrict ids = (int64_t *)pointer_to(job->input_ids) + run.start;
    int64_t *restrict labels = (int64_t *)pointer_to(job->labels) + run.start;
    int64_t *restrict positions = (int64_t *)pointer_to(job->position_ids) + run.start;
    uint64_t last = job->vocabulary - 1;
    uint64_t signs = 0;
    for (size_t i = 0; i < count; i++) {
        int64_t id = expand_token((const char *)tokens + i * (kind & SEGMENT_WIDTH), kind, 0);
        ids[i] = labels[i] = id;
        positions[i] = (int64_t)(run.position + i);
        signs |= (uint64_t)id | (last - (uint64_t)id);
    }
    labels[0] = run.position > 0 ? labels[0] : EXPAND_IGNORED;
    return signs >> 63 == 0;
}

/* The usual runs take the quick way. */
static bool widen_usual(const expand_job *job, expand_run run, unsigned count)
{
    switch (job->attention_mask ? 0 : run.kind) {
    case 2:
        return widen(job, run, count, 2);
    case 4:
        return widen(job, run, count, 4);
    case 4 | SEGMENT_SIGNED:
        return widen(job, run, count, 4 | SEGMENT_SIGNED);
    default:
        return false;
    }
}

void expansion_run_on_host(const expand_job *job)
{
    const expand_job own = *job;
    const expand_run *runs = pointer_to(own.runs);
    for (const expand_run *run = runs; run < runs + own.run_count; run++) {
        if (!widen_usual(&own, *run, run[1].start - run->start)) {
            for (unsigned at = run->start; at < run[1].start; at++) {
                expand_one(&own, *run, at);
            }
        }
    }
}
