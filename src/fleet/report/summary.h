/* The top of a page, for the person who pays: the verdict in plain words, and the money. */
#pragma once

#include "fleet/contract/verdict.h"
#include "fleet/stats/analysis.h"

void summary_write_analysis(FILE *out, const analysis *a, pool *memory);
void summary_write_verdict(FILE *out, const verdict *v, pool *memory);
