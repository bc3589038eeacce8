#include "fleet/stats/statistics.h"

#include <math.h>

double binomial_at_most(size_t k, size_t n, double chance)
{
    if (k >= n) {
        return 1;
    }
    /* The sum runs away from the mode, so that its terms shrink. */
    if ((double)k > (double)(n + 1) * chance) {
        return 1 - binomial_at_most(n - k - 1, n, 1 - chance);
    }
    double events = (double)k;
    double others = (double)(n - k);
    double term = exp(lgamma((double)n + 1) - lgamma(events + 1) - lgamma(others + 1) +
                      events * log(chance) + others * log1p(-chance));
    double sum = term;
    for (size_t i = k; i > 0 && term > sum * 1e-17; i--) {
        term *= (double)i * (1 - chance) / ((double)(n - i + 1) * chance);
        sum += term;
    }
    return sum;
}

/* The likelihood ratio of a smaller chance against this one is a supermartingale that starts at 1,
 * and so is a weighted mean of several. By Ville's inequality it ever reaches 1 / risk with a
 * probability of at most the risk. */
double sequential_at_most(size_t k, size_t n, double chance)
{
    static const struct {
        double share; /* of `chance` */
        double weight;
    } rivals[] = {{0, 0.4}, {0.25, 0.2}, {0.5, 0.15}, {0.8, 0.15}, {0.95, 0.1}};
    double ratio = 0;
    for (size_t i = 0; k < n && i < COUNT_OF(rivals); i++) {
        double events = k > 0 ? (double)k * log(rivals[i].share) : 0;
        double others = (double)(n - k) * (log1p(-rivals[i].share * chance) - log1p(-chance));
        ratio += rivals[i].weight * exp(events + others);
    }
    return 1 / fmax(ratio, 1);
}

size_t binomial_rare_counts(size_t n, double chance, double risk)
{
    return rare_counts(binomial_at_most, n, chance, risk);
}

size_t rare_counts(tail_fn *tail, size_t n, double chance, double risk)
{
    size_t low = 0;
    for (size_t high = n; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (tail(middle, n, chance) <= risk) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

interval quantile_interval(const double *sorted, size_t count, size_t units, double share)
{
    size_t from_below = binomial_rare_counts(units, share, (1 - CONFIDENCE) / 2);
    size_t from_above = binomial_rare_counts(units, 1 - share, (1 - CONFIDENCE) / 2);
    return (interval){from_below ? sorted[(from_below - 1) * count / units] : NAN,
                      from_above ? sorted[count - 1 - (from_above - 1) * count / units] : NAN};
}

double normalised_range(double min, double max, double mean, size_t count)
{
    return count > 1 && mean > 0 ? (max - min) / mean : NAN;
}

double normalised_range_of(const double *sorted, size_t count)
{
    double sum = 0;
    for (size_t i = 0; i < count; i++) {
        sum += sorted[i];
    }
    return count ? normalised_range(sorted[0], sorted[count - 1], sum / (double)count, count) : NAN;
}

void moments_add(moments *m, double x, double y)
{
    double dx = x - m->x;
    double dy = y - m->y;
    m->count++;
    m->x += dx / m->count;
    m->y += dy / m->count;
    m->xx += dx * (x - m->x);
    m->xy += dx * (y - m->y);
    m->yy += dy * (y - m->y);
}

/* The Cornish-Fisher expansion about the normal's 1.96, in powers of 1 / degrees. */
double student_975(double degrees)
{
    return 1.959964 +
           (2.372271 + (2.822499 + (2.555850 + 1.589534 / degrees) / degrees) / degrees) / degrees;
}
