/* A transfer's statistics, as the command line and the package give them. */
#pragma once

#include <tensorwell/tensorwell.h>

#include <jansson.h>

/* For json_pack's "sI". */
#define COUNT_FIELD(name, value) name, (json_int_t)(value)

json_t *transfer_stats_as_json(const tw_transfer_stats *t);

/* Adds the counts of another transfer, and takes its texts if it has any. */
void transfer_stats_add(tw_transfer_stats *sum, const tw_transfer_stats *t);
