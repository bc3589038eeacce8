/* A table of arrivals and lengths, as the requests of a run. */
#pragma once

#include "measure/replay/load.h"
#include "measure/replay/options.h"

typedef struct replay_trace {
    buffer requests; /* by arrival, the first at 0 */
    size_t empty_rows;
    bool reordered;
    bool too_long; /* the rows past the limit were not read */
} replay_trace;

/* Takes the file, the speed and the number of requests from the options. TW_INVALID if the file is
 * missing or malformed. Free the requests whatever the result. */
tw_status trace_read(const replay_options *options, replay_trace *trace, tw_error *error);

/* Says in a record which trace it was, and what was left out or changed. */
void trace_describe(const replay_options *options, const replay_trace *trace, json_t *record);
