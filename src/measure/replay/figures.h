/* From the samples of a run to the figures and flags of its record. */
#pragma once

#include "measure/replay/load.h"
#include "measure/replay/options.h"

/* Sets the record's status, and fills in its metrics and samples, and their part of the details. */
tw_status figures_add(json_t *record, const replay_options *options, const replay_load *load,
                      const replay_result *result, tw_error *error);
