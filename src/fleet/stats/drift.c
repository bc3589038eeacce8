/* Change over time, as a share of the median in 30 days. Two things can drift: the same GPUs as
 * they age, and the GPUs that a provider hands out. */
#include "fleet/stats/drift.h"

#include <stdlib.h>

#define SPAN_MIN_DAYS 7
#define PERIOD_DAYS 30
#define DEGREES_MIN 4
#define DRIFT_MIN 0.002

/* A value, and what it is grouped by. */
typedef struct dated {
    uint64_t key;
    double day;
    double value;
} dated;

static int compare_dated(const void *left, const void *right)
{
    const dated *a = left;
    const dated *b = right;
    return a->key != b->key ? ORDER(a->key, b->key) : ORDER(a->value, b->value);
}

static trend trend_of(const population *p, size_t count, double slope, interval bounds)
{
    double scale = PERIOD_DAYS / fabs(p->median);
    bool found = (bounds.low > 0 || bounds.high < 0) && fabs(slope * scale) >= DRIFT_MIN;
    return (trend){count, slope * scale, {bounds.low * scale, bounds.high * scale}, found};
}

/* Fits a GPU's runs against their days, and finds the first. Returns the days that they span. */
static double follow_gpu(const gpu_runs *c, moments *line, const reading **first)
{
    int64_t first_s = INT64_MAX;
    int64_t last_s = INT64_MIN;
    for (const reading *r = c->readings; r < c->readings + c->runs; r++) {
        int64_t time_s = r->time_s;
        if (time_s != NO_TIME) {
            moments_add(line, (double)time_s / DAY_S, r->value);
            *first = time_s < first_s ? r : *first;
            first_s = MIN(first_s, time_s);
            last_s = MAX(last_s, time_s);
        }
    }
    return line->count > 0 ? (double)(last_s - first_s) / DAY_S : 0;
}

/* The median of the GPUs' own slopes. */
static trend same_gpus(const population *p)
{
    double *slopes = p->scratch;
    size_t count = 0;
    for (size_t i = 0; i < p->count; i++) {
        moments line = {0};
        const reading *first = NULL;
        if (follow_gpu(&p->gpus[i], &line, &first) >= SPAN_MIN_DAYS) {
            slopes[count++] = line.xy / line.xx;
        }
    }
    sort_numbers(slopes, count);
    return trend_of(p, count, quantile_of(slopes, count, 0.5),
                    quantile_interval(slopes, count, population_hosts(p, count), 0.5));
}

/* One point for each allocation, from its GPUs' first runs. */
static moments follow_provider(const provider_gpus *h, dated *firsts, double *span)
{
    size_t count = 0;
    for (const gpu_runs *c = h->gpus; c < h->gpus + h->count; c++) {
        const reading *first = NULL;
        follow_gpu(c, &(moments){0}, &first);
        if (first) {
            firsts[count++] = (dated){first->rental, (double)first->time_s / DAY_S, first->value};
        }
    }
    qsort(firsts, count, sizeof *firsts, compare_dated);
    moments line = {0};
    moments rental = {0};
    interval days = {INFINITY, -INFINITY};
    for (size_t i = 0; i < count; i++) {
        moments_add(&rental, firsts[i].day, firsts[i].value);
        if (i + 1 == count || firsts[i + 1].key != firsts[i].key) {
            moments_add(&line, rental.x, rental.y);
            days = (interval){fmin(days.low, rental.x), fmax(days.high, rental.x)};
            rental = (moments){0};
        }
    }
    *span = fmax(*span, days.high - days.low);
    return line;
}

/* One slope for all providers, each at its own level, so that a change of provider is no drift. */
static trend new_gpus(const population *p, dated *scratch)
{
    moments all = {0};
    double degrees = -1;
    double span = 0;
    for (size_t i = 0; i < p->provider_count; i++) {
        moments own = follow_provider(&p->providers[i], scratch, &span);
        all = (moments){all.count + own.count, 0, 0, all.xx + own.xx, all.xy + own.xy,
                        all.yy + own.yy};
        degrees += fmax(0, own.count - 1);
    }
    if (span < SPAN_MIN_DAYS || degrees < DEGREES_MIN) {
        return (trend){0};
    }
    double slope = all.xy / all.xx;
    double margin =
        student_975(degrees) * sqrt(fmax(0, all.yy - slope * all.xy) / degrees / all.xx);
    return trend_of(p, (size_t)all.count, slope, (interval){slope - margin, slope + margin});
}

/* Keeps the median of each run of equal keys, and returns how many there are. `day` becomes the
 * number of values behind each. */
static size_t keep_medians(dated *items, size_t count)
{
    qsort(items, count, sizeof *items, compare_dated);
    size_t kept = 0;
    for (size_t first = 0, end = 1; end <= count; end++) {
        if (end == count || items[end].key != items[first].key) {
            double sum = items[(first + end - 1) / 2].value + items[(first + end) / 2].value;
            items[kept++] = (dated){items[first].key, (double)(end - first), sum / 2};
            first = end;
        }
    }
    return kept;
}

static buffer by_month(const population *p, dated *items)
{
    size_t count = 0;
    for (const gpu_runs *c = p->gpus; c < p->gpus + p->count; c++) {
        size_t own = 0;
        for (const reading *r = c->readings; r < c->readings + c->runs; r++) {
            items[count + own] = (dated){r->month, .value = r->value};
            own += items[count + own].key > 0;
        }
        count += keep_medians(items + count, own);
    }
    count = keep_medians(items, count);
    buffer list = {0};
    for (const dated *d = items; d < items + count; d++) {
        int month = (int)d->key - 1;
        month_median one = {1970 + month / 12, month % 12 + 1, (size_t)d->day, d->value};
        LIST_ADD(list, one);
    }
    return pool_keep(p->pool, list);
}

drift population_drift(const population *p)
{
    dated *items = calloc(p->runs, sizeof *items);
    drift result = {same_gpus(p)};
    p->pool->failed |= !items;
    if (items) {
        result.new_gpus = new_gpus(p, items);
        result.months = by_month(p, items);
    }
    free(items);
    return result;
}
