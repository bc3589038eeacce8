/* Hartigan and Hartigan, "The dip test of unimodality", Annals of Statistics 13, 1985.
 *
 * A distribution with one mode is convex up to it and concave after. The range that may hold the
 * mode narrows step by step: to where the convex hull below the empirical distribution and the
 * concave hull above it are furthest apart. What falls outside is fitted by those hulls, and the
 * dip is half of the worst misfit. Heights here are counts of values. */
#include "fleet/stats/statistics.h"

#include <math.h>
#include <stdlib.h>

#define SIMULATED_VALUES_MAX 400
#define SIMULATIONS 1000
#define ENOUGH_AS_LARGE 30

typedef struct hull {
    size_t *corners;
    size_t count;
    double *heights; /* at each value */
} hull;

/* `side` is 1 for the hull above the steps' tops, and -1 for the one below their feet. */
static void fit_hull(hull *h, const double *x, size_t low, size_t high, int side)
{
    h->count = 0;
    for (size_t i = low; i <= high; i++) {
        for (; h->count >= 2; h->count--) {
            size_t a = h->corners[h->count - 2];
            size_t b = h->corners[h->count - 1];
            if (side * ((double)(b - a) * (x[i] - x[b]) - (double)(i - b) * (x[b] - x[a])) > 0) {
                break;
            }
        }
        h->corners[h->count++] = i;
    }
    for (size_t c = 1; c < h->count; c++) {
        size_t a = h->corners[c - 1];
        size_t b = h->corners[c];
        double slope = (double)(b - a) / (x[b] - x[a]);
        for (size_t i = a; i <= b; i++) {
            h->heights[i] = (double)(a + (side > 0)) + slope * (x[i] - x[a]);
        }
    }
}

/* The corner of `own` where the hulls are furthest apart, and how far that is. */
static size_t widest_corner(const hull *own, const hull *other, double *width)
{
    size_t widest = own->corners[0];
    *width = 0;
    for (size_t c = 0; c < own->count; c++) {
        size_t i = own->corners[c];
        double apart = fabs(own->heights[i] - other->heights[i]);
        if (apart > *width) {
            *width = apart;
            widest = i;
        }
    }
    return widest;
}

/* The first corner at or after a value. */
static const size_t *corner_from(const hull *h, size_t index)
{
    size_t c = 0;
    while (c + 1 < h->count && h->corners[c] < index) {
        c++;
    }
    return &h->corners[c];
}

static double worst_misfit(const double *x, size_t count, hull *below, hull *above)
{
    double misfit = 1;
    for (size_t low = 0, high = count - 1; low < high;) {
        fit_hull(below, x, low, high, -1);
        fit_hull(above, x, low, high, 1);
        double at_below = 0;
        double at_above = 0;
        size_t left = widest_corner(below, above, &at_below);
        size_t right = widest_corner(above, below, &at_above);
        if (at_below > at_above) {
            right = *corner_from(above, left);
        } else {
            const size_t *next = corner_from(below, right);
            left = *next == right ? right : next[-1];
        }
        if (fmax(at_below, at_above) <= misfit || (left == low && right == high)) {
            break;
        }
        for (; low < left; low++) {
            misfit = fmax(misfit, (double)(low + 1) - below->heights[low]);
        }
        for (; high > right; high--) {
            misfit = fmax(misfit, above->heights[high] - (double)high);
        }
    }
    return misfit;
}

double dip_of(const double *sorted, size_t count)
{
    double *x = calloc(3 * count + 1, sizeof *x);
    size_t *corners = calloc(2 * count + 1, sizeof *corners);
    double dip = NAN;
    if (x && corners && count > 0) {
        /* Equal values are moved a hair apart, so that no part of a hull is upright. */
        double span = sorted[count - 1] - sorted[0];
        for (size_t i = 0; i < count; i++) {
            x[i] = (span > 0 ? (sorted[i] - sorted[0]) / span : 0) + (double)i * 0x1p-46;
        }
        hull below = {corners, .heights = x + count};
        hull above = {corners + count, .heights = x + 2 * count};
        dip = worst_misfit(x, count, &below, &above) / (2 * (double)count);
    }
    free(x);
    free(corners);
    return dip;
}

/* Larger samples are scaled down, as the dip shrinks with the root of the size. The simulation
 * ends early where the dip is plainly common (Besag and Clifford's sequential test). */
double dip_p_value(double dip, size_t count)
{
    double values[SIMULATED_VALUES_MAX];
    size_t size = MIN(count, SIMULATED_VALUES_MAX);
    double scaled = dip * sqrt((double)count / (double)size);
    uint64_t state = 0;
    unsigned as_large = 0;
    for (unsigned done = 1; done <= SIMULATIONS; done++) {
        /* Sums of exponential gaps are sorted uniform values. */
        for (size_t i = 0; i < size; i++) {
            values[i] = (i ? values[i - 1] : 0) - log(uniform_next(&state));
        }
        as_large += !(dip_of(values, size) < scaled);
        if (as_large == ENOUGH_AS_LARGE) {
            return (double)as_large / done;
        }
    }
    return (as_large + 1.0) / (SIMULATIONS + 1);
}
