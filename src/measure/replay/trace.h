/* A table of arrivals and lengths, as the requests of a run. */
#pragma once

#include "measure/replay/arrivals.h"
#include "measure/replay/options.h"

/* Takes the file, the speed and the number of requests from the options. TW_INVALID if the file is
 * missing or malformed. Free both lists whatever the result. */
tw_status trace_read(const replay_options *options, replay_trace *trace, tw_error *error);

/* Says in a record which trace it was, and what was left out or changed. */
void trace_describe(const replay_options *options, const replay_trace *trace, json_t *record);
