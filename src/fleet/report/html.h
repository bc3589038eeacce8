#pragma once

#include "fleet/stats/analysis.h"

/* One page that needs nothing else, and by its own policy can load and run nothing. */
tw_status analysis_write_html(FILE *out, const analysis *a, tw_error *error);
