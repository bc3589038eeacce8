/* Restricted maximum likelihood for value = mean + provider + GPU + run, with GPUs nested in
 * providers and any number of runs on each.
 *
 * With the variances of provider and GPU as ratios a and b to that of a run, the mean of a GPU's
 * n runs has the weight w = 1 / (b + 1/n). A provider's weighted mean then has the weight
 * v = 1 / (a + 1/sum w). If Q is the weighted sum of squares at all three levels, the run's
 * variance is Q / (N - 1), and what is left to minimise is
 *
 *     (N - 1) log Q + sum log(1 + n b) + sum log(1 + a sum w) + log sum v.
 *
 * That takes no matrix. For each b, a search over a costs one term for each provider. */
#include "fleet/stats/variance.h"

#include <stdlib.h>

#define LOG_RATIO_LOW (-20)
#define LOG_RATIO_HIGH 44
#define GRID_STEP 2
#define GOLDEN_STEPS 32

/* The GPUs of one provider that have the same number of runs. */
typedef struct cohort {
    size_t provider;
    double runs;
    moments means;
} cohort;

typedef struct model {
    cohort *cohorts;
    size_t cohort_count;
    size_t provider_count;
    double *weights; /* for each provider, at the b in hand */
    double *means;
    double degrees;
    double within; /* the squares of runs about their GPUs' means */

    /* From the latest evaluation. */
    double lower_squares;
    double lower_logs;
    double a;
    double squares;
} model;

/* The ratio, from 0 up, where `cost` is least: a coarse grid of logarithms, then golden section. */
static double minimise(double (*cost)(model *, double), model *m)
{
    double best = LOG_RATIO_LOW;
    double least = INFINITY;
    for (int at = LOG_RATIO_LOW; at <= LOG_RATIO_HIGH; at += GRID_STEP) {
        double here = cost(m, exp(at));
        best = here < least ? at : best;
        least = fmin(here, least);
    }
    double near = best - GRID_STEP;
    double far = best + GRID_STEP;
    for (int step = 0; step < GOLDEN_STEPS; step++) {
        if (fabs(far - best) < fabs(near - best)) {
            double other = near;
            near = far;
            far = other;
        }
        double probe = best + 0.381966 * (far - best);
        double here = cost(m, exp(probe));
        if (here < least) {
            near = best;
            best = probe;
            least = here;
        } else {
            far = probe;
        }
    }
    return cost(m, 0) <= least + 1e-7 ? 0 : exp(best);
}

static double cost_of_a(model *m, double a)
{
    double total = 0;
    double mean = 0;
    double logs = m->lower_logs;
    m->squares = m->lower_squares;
    for (size_t i = 0; i < m->provider_count; i++) {
        double v = 1 / (a + 1 / m->weights[i]);
        double step = m->means[i] - mean;
        total += v;
        mean += step * v / total;
        m->squares += v * step * (m->means[i] - mean);
        logs += log1p(a * m->weights[i]);
    }
    return m->degrees * log(m->squares) + logs + log(total);
}

static double cost_of_b(model *m, double b)
{
    memset(m->weights, 0, m->provider_count * sizeof(double));
    memset(m->means, 0, m->provider_count * sizeof(double));
    m->lower_squares = m->within;
    m->lower_logs = 0;
    for (const cohort *c = m->cohorts; c < m->cohorts + m->cohort_count; c++) {
        double w = 1 / (b + 1 / c->runs);
        double step = c->means.x - m->means[c->provider];
        m->weights[c->provider] += w * c->means.count;
        m->means[c->provider] += step * w * c->means.count / m->weights[c->provider];
        m->lower_squares +=
            w * (c->means.xx + c->means.count * step * (c->means.x - m->means[c->provider]));
        m->lower_logs += c->means.count * log1p(c->runs * b);
    }
    m->a = m->provider_count > 1 ? minimise(cost_of_a, m) : 0;
    return cost_of_a(m, m->a);
}

/* With `as_one_run`, each GPU counts as a single run of its mean. */
static void add_cohorts(model *m, const provider_gpus *h, size_t provider, double centre,
                        bool as_one_run)
{
    size_t first = m->cohort_count;
    for (const gpu_runs *c = h->gpus; c < h->gpus + h->count; c++) {
        double runs = as_one_run ? 1 : (double)c->runs;
        size_t at = first;
        while (at < m->cohort_count && m->cohorts[at].runs != runs) {
            at++;
        }
        if (at == m->cohort_count) {
            m->cohorts[m->cohort_count++] = (cohort){provider, runs};
        }
        moments_add(&m->cohorts[at].means, c->mean - centre, 0);
    }
}

typedef struct components {
    double provider, gpu, run;
} components;

static components fit(model *m, const population *p)
{
    /* Where no reruns differ, the GPUs are the lowest level that varies. */
    bool flat = m->within == 0;
    /* With one GPU at each provider, the two cannot be told apart: all goes to the GPUs. */
    bool lone = p->count == p->provider_count;
    const provider_gpus all = {.gpus = p->gpus, .count = p->count};
    m->provider_count = lone ? 1 : p->provider_count;
    for (size_t i = 0; i < m->provider_count; i++) {
        add_cohorts(m, lone ? &all : &p->providers[i], i, p->median, flat);
    }
    m->degrees = (double)(flat ? p->count : p->runs) - 1;
    double b = flat || p->count == 1 ? 0 : minimise(cost_of_b, m);
    cost_of_b(m, b);
    double unit = m->squares / m->degrees;
    if (m->lower_squares == 0) {
        moments means = {0};
        for (size_t i = 0; i < m->provider_count; i++) {
            moments_add(&means, m->means[i], 0);
        }
        return (components){means.xx / (means.count - 1)};
    }
    return flat ? (components){m->a * unit, unit} : (components){m->a * unit, b * unit, unit};
}

variance population_variance(const population *p)
{
    model m = {calloc(p->count, sizeof(cohort)),
               .weights = calloc(2 * p->provider_count, sizeof(double))};
    variance result = {0};
    for (size_t i = 0; i < p->count; i++) {
        m.within += p->gpus[i].squares;
    }
    if (m.cohorts && m.weights) {
        m.means = m.weights + p->provider_count;
        components v = fit(&m, p);
        bool reruns = p->runs > p->count;
        bool peers = p->count > p->provider_count;
        double total = (isnan(v.provider) ? 0 : v.provider) + v.gpu + v.run;
        result.of[LEVEL_PROVIDER] = peers && p->provider_count > 1 ? v.provider : NAN;
        result.of[LEVEL_GPU] = peers && reruns ? v.gpu : NAN;
        result.of[LEVEL_RUN] = reruns ? v.run : NAN;
        result.total = p->runs > 1 ? total : NAN;
    }
    p->pool->failed |= !m.cohorts || !m.weights;
    free(m.cohorts);
    free(m.weights);
    return result;
}
