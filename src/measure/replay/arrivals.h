/* The requests of a trace, as its readers collect them. */
#pragma once

#include "measure/replay/load.h"

typedef struct replay_trace {
    buffer requests; /* by arrival, the first at 0 */
    buffer blocks;   /* the ids of their prefixes, if the trace has them */
    size_t empty_rows;
    bool reordered;
    bool too_long; /* the rows past the limit were not read */
} replay_trace;

/* Adds a request, or counts it if it has no tokens. */
void trace_add(replay_trace *trace, const replay_request *request);
