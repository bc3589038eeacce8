#pragma once

#include "fleet/contract/verdict.h"
#include "fleet/stats/analysis.h"

/* Each is one page that needs nothing else, and by its own policy can load and run nothing. If the
 * options name only one provider, it is the copy for that provider. */
tw_status analysis_write_html(FILE *out, const analysis *a, tw_error *error);
tw_status verdict_write_html(FILE *out, const verdict *v, fleet *f, tw_error *error);
