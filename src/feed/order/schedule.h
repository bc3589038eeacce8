/* Which source of a mix has each turn.
 *
 * A source's turn k is due at (k + 1/2) times its *period*, and turns are taken in the order in
 * which they are due. This is the Sainte-Laguë method: after any number of turns, each source is
 * within about one turn of its share. A source whose period is 0 has no turns. The counts after any
 * number of turns are computed directly, so that one rank knows where all the others stand. */
#pragma once

#include "base/base.h"

/* Periods other than 0 lie between these. */
#define PERIOD_MIN 1e-9
#define PERIOD_MAX 1e30

/* The source that has the next turn, after each has had `counts`. One period must be above 0. */
size_t schedule_next(const double *periods, const uint64_t *counts, size_t sources);

/* How many of the first `turns` each source has. */
void schedule_count(const double *periods, size_t sources, uint64_t turns, uint64_t *counts);
