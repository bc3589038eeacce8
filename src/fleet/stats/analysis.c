#include "fleet/stats/analysis.h"

#include "fleet/warnings.h"

#include <stdlib.h>

/* Of `mark` and `replay`, only a few metrics are given in full unless the user chooses some. */
static bool is_headline(const fleet *f, const setup *of, const char *metric)
{
    const known_metric *known = metric_find(metric);
    /* These tools give dozens of metrics. */
    if (f->options.metrics.count == 0 &&
        (setup_is(f, of, "superbench") || setup_is(f, of, "nvbandwidth"))) {
        return false;
    }
    if (!known || known->headline || f->options.metrics.count > 0) {
        return true;
    }
    for (size_t i = 0; i < KNOWN_METRICS; i++) {
        if (known_metrics[i].headline && setup_series(f, of, known_metrics[i].name)) {
            return false;
        }
    }
    return true;
}

/* Latencies of serving and of storage vary too much to condemn a host, as do unknown metrics. */
static bool judges_hosts(const fleet *f, const series *s)
{
    const setup *of = fleet_setup(f, s->setup);
    const char *metric = fleet_label(f, s->metric);
    if (f->options.metrics.count > 0) {
        return true;
    }
    return s->sense == SENSE_MORE && !setup_is(f, of, "doctor") &&
           (!metric_is_of(metric, "replay") || strcmp(metric, METRIC_GOODPUT) == 0) &&
           !metric_is_of(metric, "dcgm");
}

static void add_group(analysis *a, const series *s)
{
    fleet *f = a->fleet;
    const char *metric = fleet_label(f, s->metric);
    if (s->sense == SENSE_UNKNOWN) {
        fleet_warn(f, "direction",
                   "Metrics taken to be better when higher, unless you give --lower-is-better",
                   "%s", metric);
    }
    population p;
    if (population_open(&p, f, s, &a->pool)) {
        group g = {f, population_name(&p), is_headline(f, fleet_setup(f, s->setup), metric)};
        g.figures = distribution_of(p.sorted, p.count, p.hosts, p.runs);
        g.providers = population_providers(&p);
        population_layers(&p, g.layers);
        g.variance = population_variance(&p);
        g.regression = population_regression(&p);
        g.clusters = population_clusters(&p);
        population_outliers(&p, &g.slow, &g.fast);
        g.slow_groups = population_slow_groups(&p, judges_hosts(f, s) ? &a->hosts : NULL);
        g.drift = population_drift(&p);
        LIST_ADD(a->groups, g);
    }
    population_free(&p);
}

static size_t rank_of(const char *metric)
{
    const known_metric *known = metric_find(metric);
    return known ? (size_t)(known - known_metrics) : KNOWN_METRICS;
}

/* An order that does not depend on that of the records. */
static int compare_series(const void *left, const void *right, void *context)
{
    const fleet *f = context;
    const series *one = fleet_series(f, *(const uint32_t *)left);
    const series *other = fleet_series(f, *(const uint32_t *)right);
    const setup *a = fleet_setup(f, one->setup);
    const setup *b = fleet_setup(f, other->setup);
    const char *metrics[] = {fleet_label(f, one->metric), fleet_label(f, other->metric)};
    int order = strverscmp(fleet_label(f, a->hardware), fleet_label(f, b->hardware));
    order = order ? order : strcmp(fleet_label(f, a->kind), fleet_label(f, b->kind));
    order = order ? order : strverscmp(fleet_label(f, a->workload), fleet_label(f, b->workload));
    order = order ? order : ORDER(rank_of(metrics[0]), rank_of(metrics[1]));
    return order ? order : strverscmp(metrics[0], metrics[1]);
}

static void add_groups(analysis *a)
{
    fleet *f = a->fleet;
    uint32_t order[FLEET_SERIES_MAX];
    size_t count = BUFFER_COUNT(f->series, series);
    for (uint32_t i = 0; i < count; i++) {
        order[i] = i;
    }
    qsort_r(order, count, sizeof *order, compare_series, f);
    for (size_t i = 0; i < count; i++) {
        add_group(a, fleet_series(f, order[i]));
    }
    a->groups = pool_keep(&a->pool, a->groups);
}

static tw_status check_measured(const fleet *f, tw_error *error)
{
    for (size_t i = 0; f->series.size > 0 && i < f->options.metrics.count; i++) {
        if (!fleet_has_metric(f, f->options.metrics.names[i])) {
            return fail(error, TW_INVALID, "nothing has a value of the metric \"%s\"",
                        f->options.metrics.names[i]);
        }
    }
    if (f->series.size > 0) {
        return TW_OK;
    }
    FOR_EACH (const run, r, f->runs) {
        if (r->health && (r->imported || r->state == RUN_WRONG)) {
            return TW_OK;
        }
    }
    bool narrowed = f->options.metrics.count || f->options.only_gpu || f->options.only_provider;
    return fail(error, TW_NOT_FOUND, "there is no measurement to judge%s",
                narrowed ? " of that metric, GPU or provider" : "");
}

tw_status fleet_analyse(fleet *f, analysis *a, tw_error *error)
{
    *a = (analysis){f, BUFFER_COUNT(f->runs, run), NO_TIME, NO_TIME};
    TRY(check_measured(f, error));
    FOR_EACH (const run, r, f->runs) {
        if (r->time_s != NO_TIME) {
            a->first_s = a->first_s == NO_TIME ? r->time_s : MIN(a->first_s, r->time_s);
            a->last_s = MAX(a->last_s, r->time_s);
        }
    }
    tw_status status =
        hosts_open(&a->hosts, f, &(host_rules){.faults = HEALTH_FAULTS}, &a->pool, error);
    if (status == TW_OK) {
        add_groups(a);
    }
    hosts_close(&a->hosts);
    TRY(status);
    a->costs = fleet_costs(f, a->groups, &a->pool);
    a->predictions = fleet_predictions(f, &a->pool);
    return a->pool.failed ? fail_memory(error) : TW_OK;
}
