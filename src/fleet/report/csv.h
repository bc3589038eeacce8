#pragma once

#include "fleet/stats/analysis.h"

/* A row for each group as a whole, and one for each of its providers. */
tw_status analysis_write_csv(FILE *out, const analysis *a, tw_error *error);
