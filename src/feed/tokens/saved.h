/* The JSON of a token loader's state, apart from its arithmetic. */
#pragma once

#include "feed/tokens/plan.h"

#define SAVED_COUNT_MAX ((json_int_t)1 << 40)

typedef struct saved_stage {
    uint32_t world_size;
    uint32_t batch_size;
    uint64_t rows;
    size_t count; /* of the sources that it had */
    double periods[MIX_SOURCES_MAX];
    size_t sources[MIX_SOURCES_MAX]; /* the place of each among the plan's */
    json_t *taken;                   /* for each stream's name, each rank's documents; or NULL */
} saved_stage;

tw_status fail_damaged_state(tw_error *error);

/* Fails unless the plan can go on from the state. Gives the shapes of the sources that it has. */
tw_status saved_check(const token_plan *plan, json_t *state, supply_start *starts, tw_error *error);

tw_status saved_read_stage(const token_plan *plan, json_t *json, saved_stage *stage,
                           tw_error *error);

/* These two give NULL if memory runs out. */
json_t *saved_make(const progress *p, const token_plan *plan);
json_t *saved_make_stage(const token_plan *plan, uint32_t world_size, uint64_t row_count);

/* A rank's cursor in one stream: its count of documents, and the work that it appends. A state that
 * does not know the stream gives nothing. */
tw_status saved_read_stream(json_t *state, const supply *s, const supply_start *start,
                            uint64_t *taken, buffer *begun, tw_error *error);
