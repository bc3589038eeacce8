/* The results as docs/guides/fleet.md and docs/guides/contracts.md describe them. NULL if memory
 * runs out. */
#pragma once

#include "fleet/contract/verdict.h"
#include "fleet/stats/analysis.h"

json_t *analysis_json(const analysis *a);
json_t *verdict_json(const verdict *v, fleet *f);
