/* Loads an OpenAI-compatible server, and makes a record of each run. See docs/guides/replay.md. */
#pragma once

#include "base/task.h"
#include "measure/replay/options.h"

/* Appends to the array `records`, even when it fails. TW_INVALID is for the options and the trace;
 * any other error means that something could not be measured. */
tw_status replay_measure(const replay_options *options, task *t, json_t *records, tw_error *error);
