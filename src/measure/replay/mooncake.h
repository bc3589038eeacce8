/* Mooncake's traces: JSON Lines, with a timestamp in ms, two lengths, and the ids of the prompt's
 * blocks. */
#pragma once

#include "measure/replay/arrivals.h"
#include "measure/replay/options.h"

#include <stdio.h>

#define MOONCAKE_BLOCK_TOKENS 512

/* Adds the requests in the order of the file. */
tw_status mooncake_read(FILE *file, const char *name, replay_trace *trace, tw_error *error);
