/* Where a rank stands in an epoch of token rows, and that as a saved state.
 *
 * An epoch is a list of *stages*, in each of which the world size, the batch size and the weights
 * are fixed. In a stage, each rank follows the schedule from another turn on, so that the ranks'
 * batches of one step hold the shares together. How many rows any rank has taken from a source then
 * follows from the stages alone, and so one rank's state serves all.
 *
 * Only a stream's documents cannot be computed. Each rank's state has its own cursors, and the
 * states of all ranks are needed to change the world size. docs/internals/formats.md has the
 * fields.
 */
#pragma once

#include "feed/order/weights.h"
#include "feed/tokens/supply.h"

#include <jansson.h>

/* What stays the same while a loader is open. */
typedef struct token_plan {
    weights weights;
    supply *supplies;
    double *periods;
    tw_tokens_options tokens;
    uint32_t batch_size;
    uint64_t seed;
    bool shuffles;
    bool drop_last;
    bool mix_ends;
    bool has_streams;
    bool has_text;
    uint64_t window_bytes; /* for each source */
} token_plan;

/* Zeros may be freed too. */
typedef struct progress {
    uint64_t epoch;
    uint32_t rank;
    uint32_t world_size;
    json_t *stages; /* before the current one */
    supply_start *starts;
    size_t count;
    uint64_t end_rows; /* that this rank gets in the current stage, or TW_ENDLESS */

    /* What has been delivered. */
    uint64_t rows; /* in the current stage */
    supply_cursor *cursors;
} progress;

/* Whether sources start over when they run out. */
static inline bool plan_repeats(const token_plan *plan, uint32_t world_size)
{
    return plan->weights.is_mix ? !plan->mix_ends : plan->has_streams && world_size > 1;
}

/* The turn of the schedule at which a rank starts a stage. */
static inline uint64_t first_turn(uint32_t rank, uint32_t batch_size)
{
    return (uint64_t)rank * batch_size;
}
