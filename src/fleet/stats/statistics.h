/* Statistics of plain arrays. */
#pragma once

#include "base/base.h"
#include "base/numbers.h"

#define CONFIDENCE 0.95

typedef struct interval {
    double low;
    double high;
} interval;

/* Two of the values that hold the true quantile between them at CONFIDENCE, whatever the
 * distribution. The values count as `units` independent ones, from 1 to `count`. An end is NAN
 * where those are too few for it. */
interval quantile_interval(const double *sorted, size_t count, size_t units, double share);

/* (max - min) / mean. NAN for fewer than two values, or a mean that is not above 0. */
double normalised_range(double min, double max, double mean, size_t count);
double normalised_range_of(const double *sorted, size_t count);

/* The chance of at most `k` events in `n` trials. */
double binomial_at_most(size_t k, size_t n, double chance);

/* The same as evidence against `chance`, for a count that grows as trials are added. If the chance
 * is at least that, this falls to a risk or below, at any time, with a probability of at most that
 * risk. */
double sequential_at_most(size_t k, size_t n, double chance);

typedef double tail_fn(size_t k, size_t n, double chance);

/* How many counts of events, from 0 up, have a `tail` within `risk`. */
size_t rare_counts(tail_fn *tail, size_t n, double chance, double risk);

/* How many counts of events, from 0 up, have a binomial_at_most within `risk`. */
size_t binomial_rare_counts(size_t n, double chance, double risk);

/* Sums of squares and products about the means. Zero is empty. */
typedef struct moments {
    double count, x, y, xx, xy, yy;
} moments;

void moments_add(moments *m, double x, double y);

/* The 97.5th percentile of Student's t, within 0.2% from 3 degrees of freedom up. */
double student_975(double degrees);

/* Hartigan's dip of sorted values: how far they are from the nearest distribution with one mode.
 * NAN if memory runs out. */
double dip_of(const double *sorted, size_t count);

/* The chance of such a dip from a uniform distribution, by a seeded simulation. */
double dip_p_value(double dip, size_t count);

/* From 0 to 1, both left out. */
static inline double uniform_next(uint64_t *state)
{
    *state += 0x9e3779b97f4a7c15U;
    return ((double)(mix64(*state) >> 12) + 0.5) * 0x1p-52;
}
