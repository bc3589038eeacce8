/* Least squares on provider, GPU and month, each as a factor, in that order. A term's share is
 * the part of the sum of squares that it explains after the terms before it.
 *
 * GPUs lie within providers, so those two are sums of squares between means. The months are then
 * fitted to what is left within GPUs, which takes one equation for each month. */
#include "fleet/stats/regression.h"

#include <stdlib.h>

#define MONTHS_MAX 120

typedef struct months {
    uint8_t place_of[UINT16_MAX + 1]; /* from 1 */
    size_t count;
    double normal[MONTHS_MAX][MONTHS_MAX];
    double sums[MONTHS_MAX];
} months;

/* Runs with no time make a month of their own. False if there are too many months. */
static bool add_gpu(months *m, const gpu_runs *c)
{
    double runs[MONTHS_MAX] = {0};
    size_t seen[MONTHS_MAX];
    size_t count = 0;
    for (const reading *r = c->readings; r < c->readings + c->runs; r++) {
        uint8_t *place = &m->place_of[r->month];
        if (!*place && m->count == MONTHS_MAX) {
            return false;
        }
        *place = *place ? *place : (uint8_t)++m->count;
        size_t at = *place - 1U;
        if (runs[at]++ == 0) {
            seen[count++] = at;
        }
        m->sums[at] += r->value - c->mean;
    }
    for (size_t i = 0; i < count; i++) {
        m->normal[seen[i]][seen[i]] += runs[seen[i]];
        for (size_t j = 0; j < count; j++) {
            m->normal[seen[i]][seen[j]] -= runs[seen[i]] * runs[seen[j]] / (double)c->runs;
        }
    }
    return true;
}

/* Gaussian elimination, which passes over the months that the others and the GPUs determine. */
static term eliminate(months *m)
{
    term t = {0};
    for (size_t k = 0; k < m->count; k++) {
        double pivot = m->normal[k][k];
        if (pivot < 1e-4) {
            continue;
        }
        t.squares += m->sums[k] * m->sums[k] / pivot;
        t.degrees++;
        for (size_t i = k + 1; i < m->count; i++) {
            double factor = m->normal[i][k] / pivot;
            m->sums[i] -= factor * m->sums[k];
            for (size_t j = k + 1; j < m->count; j++) {
                m->normal[i][j] -= factor * m->normal[k][j];
            }
        }
    }
    return t;
}

static term fit_months(const population *p)
{
    months *m = calloc(1, sizeof *m);
    p->pool->failed |= !m;
    bool fits = m != NULL;
    for (size_t i = 0; fits && i < p->count; i++) {
        fits = p->gpus[i].runs == 1 || add_gpu(m, &p->gpus[i]);
    }
    term t = fits ? eliminate(m) : (term){0};
    free(m);
    return t;
}

static double mean_of_runs(const gpu_runs *gpus, size_t count, double centre)
{
    double sum = 0;
    double runs = 0;
    for (const gpu_runs *c = gpus; c < gpus + count; c++) {
        sum += (double)c->runs * (c->mean - centre);
        runs += (double)c->runs;
    }
    return centre + sum / runs;
}

static term with_share(term t, double total)
{
    t.share = t.degrees ? t.squares / total : NAN;
    return t;
}

regression population_regression(const population *p)
{
    term provider = {0, p->provider_count - 1};
    term gpu = {0, p->count - p->provider_count};
    term month = fit_months(p);
    double within = 0;
    double mean = mean_of_runs(p->gpus, p->count, p->median);
    for (const provider_gpus *h = p->providers; h < p->providers + p->provider_count; h++) {
        double own = mean_of_runs(h->gpus, h->count, p->median);
        provider.squares += (double)h->runs * (own - mean) * (own - mean);
        for (const gpu_runs *c = h->gpus; c < h->gpus + h->count; c++) {
            gpu.squares += (double)c->runs * (c->mean - own) * (c->mean - own);
            within += c->squares;
        }
    }
    double total = provider.squares + gpu.squares + within;
    term rest = {fmax(0, within - month.squares), p->runs - p->count - month.degrees};
    /* With no runs to spare, R² is 1 whatever the data. */
    double unexplained = rest.degrees && p->runs > rest.degrees + 1 ? rest.squares / total : NAN;
    double adjusted = 1 - unexplained * (double)(p->runs - 1) / (double)MAX(rest.degrees, 1);
    return (regression){
        with_share(provider, total), with_share(gpu, total), with_share(month, total),
        with_share(rest, total),     1 - unexplained,        adjusted};
}
