/* The named, weighted sources that a loader's options ask for. */
#pragma once

#include "base/error.h"

#define MIX_SOURCES_MAX 1024

typedef struct weighted_source {
    char *name;
    tw_source *source; /* without a reference */
    double share;      /* of the sum of the weights */
    uint64_t seed;     /* the loader's, made different by the name */
} weighted_source;

/* Zeros may be freed too. */
typedef struct weights {
    weighted_source *sources;
    size_t count;
    bool is_mix; /* else it has the options' one source, with an empty name */
} weights;

tw_status weights_read(weights *w, const tw_loader_options *options, tw_error *error);
void weights_free(weights *w);

/* The source's place, or `count`. */
size_t weights_find(const weights *w, const char *name);

/* The same for a name in a saved state, where it is an error if there is none. */
tw_status weights_find_saved(const weights *w, const char *name, size_t *source, tw_error *error);

/* For the schedule, of a source whose every turn brings so much. */
double weights_period(const weights *w, size_t source, double turn_size);

/* After a failure, puts the source's name before the message. Returns `status`. */
tw_status weights_blame(const weights *w, size_t source, tw_status status, tw_error *error);
