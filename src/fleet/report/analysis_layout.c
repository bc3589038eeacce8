#include "fleet/report/analysis_layout.h"

#include "fleet/phrase.h"
#include "fleet/report/charts.h"
#include "fleet/report/findings.h"
#include "fleet/report/hosts_layout.h"

#define GPUS_SHOWN_MAX 10
#define ROWS_SHOWN_MAX 40

static phrase span(interval ends, phrase (*show)(double))
{
    phrase p = {"-"};
    if (isfinite(ends.low) || isfinite(ends.high)) {
        snprintf(p.text, sizeof p.text, "%.40s to %.40s",
                 isfinite(ends.low) ? show(ends.low).text : "?",
                 isfinite(ends.high) ? show(ends.high).text : "?");
    }
    return p;
}

static const char *or_dash(const char *text)
{
    return text[0] ? text : "-";
}

static void add_more(layout *l, size_t count, size_t shown)
{
    if (count > shown) {
        layout_add(l, BLOCK_NOTE, "And %zu more.", count - shown);
    }
}

static void add_distribution(layout *l, const char *name, const distribution *d)
{
    layout_add(l, BLOCK_ROW, "%s\t%s\t%s\t%s\t%zu\t%zu\t%s\t%s\t%s\t%s", name,
               figure(d->at[P5]).text, figure(d->at[P50]).text, figure(d->at[P95]).text, d->gpus,
               d->runs, percent(d->range).text, span(d->intervals[P5], figure).text,
               span(d->intervals[P50], figure).text, span(d->intervals[P95], figure).text);
}

static void add_providers(layout *l, const group *g)
{
    size_t count = BUFFER_COUNT(g->providers, provider_figures);
    layout_add(l, BLOCK_TABLE,
               "Provider\t>P5\t>P50\t>P95\t>GPUs\t>Runs\t>Range\t>P5 interval\t"
               ">P50 interval\t>P95 interval");
    FOR_EACH (const provider_figures, p,
              LIST_HEAD_OF(g->providers, provider_figures, ROWS_SHOWN_MAX)) {
        add_distribution(l, provider_label(p->name), &p->figures);
    }
    if (count > 1) {
        add_distribution(l, "All", &g->figures);
    }
    add_more(l, count, ROWS_SHOWN_MAX);
}

static void add_layer(layout *l, const group *g, level which)
{
    const layer *one = &g->layers[which];
    const level_name *name = &level_names[which];
    phrase widest = {"-"};
    if (one->values > 0) {
        snprintf(widest.text, sizeof widest.text, "%.30s of %.40s", percent(one->widest.range).text,
                 counted(one->widest.values, name->value).text);
    }
    layout_add(l, BLOCK_ROW, "%s\t%s\t%s\t%s\t%s\t%s", name->title, percent(one->range).text,
               one->count ? counted(one->count, name->member).text : "not measured", widest.text,
               figure(g->variance.of[which]).text,
               percent(g->variance.of[which] / g->variance.total).text);
}

static void add_layers(layout *l, const group *g)
{
    layout_add_chart(l, chart_layers, g);
    layout_add(l, BLOCK_TABLE,
               "Layer\t>Median range\t>Sample\t>Widest range\t>Variance (REML)\t>Share");
    for (level which = 0; which < LEVEL_COUNT; which++) {
        add_layer(l, g, which);
    }
    const layer *reruns = &g->layers[LEVEL_RUN];
    if (reruns->count > 0) {
        layout_add(l, BLOCK_NOTE, "Reruns stay within 2%% on %s of %s, in %s.",
                   percent(reruns->steady_share).text, counted(reruns->count, "GPU").text,
                   counted(reruns->values, "run").text);
    }
    const regression *fit = &g->regression;
    if (isfinite(fit->r2)) {
        layout_add(l, BLOCK_NOTE,
                   "Shares in the regression: provider %s, GPU %s, month %s, the rest %s. R² %s, "
                   "adjusted %s.",
                   percent(fit->provider.share).text, percent(fit->gpu.share).text,
                   percent(fit->month.share).text, percent(fit->residual.share).text,
                   decimals(fit->r2).text, decimals(fit->adjusted_r2).text);
    }
}

static void add_dip_test(layout *l, const dip_test *t)
{
    if (t->gap > 0) {
        layout_add(l, BLOCK_NOTE,
                   "Two clusters%s%s, %s apart: %s near %s and %zu near %s (dip %.4f, p %.3f).",
                   t->provider ? " at " : "", t->provider ? provider_label(t->provider) : "",
                   percent(t->gap).text, counted(t->lower.gpus, "GPU").text,
                   figure(t->lower.p50).text, t->upper.gpus, figure(t->upper.p50).text, t->dip,
                   t->p_value);
    } else {
        layout_add(l, BLOCK_NOTE,
                   "Over all GPUs, the dip test shows no two clusters (dip %.4f, p %.3f).", t->dip,
                   t->p_value);
    }
}

static void add_trend(layout *l, const trend *t, const char *whose, const char *noun)
{
    if (t->count > 0) {
        layout_add(l, BLOCK_NOTE, "%s in %s: %s in 30 days (95%% interval %s; %s).",
                   t->found ? "Drift" : "No clear drift", whose, percent(t->per_30_days).text,
                   span(t->interval, percent).text, counted(t->count, noun).text);
    }
}

static void add_outliers(layout *l, const outliers *all, const char *heading)
{
    layout_add(l, BLOCK_TABLE, "%s\tHost\tProvider\t>Value\t>From P50\t>Runs", heading);
    FOR_EACH (const outlier, o, LIST_HEAD_OF(all->listed, outlier, GPUS_SHOWN_MAX)) {
        layout_add(l, BLOCK_ROW, "%s\t%s\t%s\t%s\t%s\t%zu", o->uuid, o->host,
                   provider_label(o->provider), figure(o->value).text, percent(o->from_p50).text,
                   o->runs);
    }
    add_more(l, all->count, GPUS_SHOWN_MAX);
}

static void add_group(layout *l, const group *g)
{
    layout_add(l, BLOCK_SUBHEADING, "%s (%s is better)", g->name.metric,
               series_sign(g->name.series) > 0 ? "more" : "less");
    layout_add_chart(l, chart_dots, g);
    add_providers(l, g);
    if (g->figures.runs > 1) {
        add_layers(l, g);
    }
    if (g->clusters.tested) {
        add_dip_test(l, &g->clusters.all);
    }
    FOR_EACH (const dip_test, t, g->clusters.within_providers) {
        add_dip_test(l, t);
    }
    add_trend(l, &g->drift.same_gpus, "the same GPUs", "GPU");
    add_trend(l, &g->drift.new_gpus, "newly rented GPUs", "allocation");
    add_outliers(l, &g->slow, "Slow GPU");
    add_outliers(l, &g->fast, "Fast GPU");
}

static void add_group_row(layout *l, const group *g)
{
    const distribution *d = &g->figures;
    const char *two_clusters = g->clusters.all.gap > 0 ? "yes" : "no";
    layout_add(l, BLOCK_ROW, "%s\t%zu\t%s\t%s\t%s\t%s\t%zu\t%s", g->name.metric, d->gpus,
               figure(d->at[P5]).text, figure(d->at[P50]).text, figure(d->at[P95]).text,
               percent(d->range).text, g->slow.count, g->clusters.tested ? two_clusters : "-");
}

static void add_prediction(layout *l, const prediction *of)
{
    layout_add(l, BLOCK_SUBHEADING, "What predicts %s", of->name.metric);
    layout_add(l, BLOCK_TABLE, "Microbenchmark\t>GPUs\t>Correlation\t>95%% interval\t>R²");
    FOR_EACH (const predictor, p, of->predictors) {
        layout_add(l, BLOCK_ROW, "%s\t%zu\t%s\t%s\t%s", p->name.metric, p->gpus,
                   decimals(p->r).text, span(p->interval, decimals).text, decimals(p->r2).text);
    }
}

/* `name` is that of any of the setup's groups. */
static void add_setup(layout *l, const analysis *a, const series_name *name)
{
    bool table = strcmp(name->kind, "table") == 0;
    layout_add(l, BLOCK_HEADING, "%s%s%s", name->gpu, table ? "" : ": ", table ? "" : name->kind);
    if (name->workload[0]) {
        layout_add(l, BLOCK_NOTE, "%s", name->workload);
    }
    FOR_EACH (const group, g, a->groups) {
        if (g->name.setup == name->setup && g->headline) {
            add_group(l, g);
        }
    }
    layout_add(l, BLOCK_TABLE,
               "Other metric\t>GPUs\t>P5\t>P50\t>P95\t>Range\t>Slow GPUs\tTwo clusters");
    FOR_EACH (const group, g, a->groups) {
        if (g->name.setup == name->setup && !g->headline) {
            add_group_row(l, g);
        }
    }
    FOR_EACH (const prediction, p, a->predictions) {
        if (p->name.setup == name->setup) {
            add_prediction(l, p);
        }
    }
}

static void add_gaps(layout *l, const workload_cost *w)
{
    layout_add(l, BLOCK_TABLE,
               "Offer\t>Dearer than 1 by\t>$ a million\t>From price\t>From performance");
    FOR_EACH (const offer_cost, c, w->offers) {
        if (c->rank > 1 && isfinite(c->gap.usd)) {
            layout_add(l, BLOCK_ROW, "%zu %s\t%s\t%s\t%s\t%s", c->rank, provider_label(c->provider),
                       percent(c->gap.ratio - 1).text, figure(c->gap.usd).text,
                       figure(c->gap.price_usd).text, figure(c->gap.performance_usd).text);
        }
    }
    FOR_EACH (const offer_cost, c, w->offers) {
        FOR_EACH (const char *, warning, c->gap.warnings) {
            layout_add(l, BLOCK_NOTE, "Offer %zu against 1: %s.", c->rank, *warning);
        }
    }
}

static void add_cost(layout *l, const workload_cost *w)
{
    layout_add(l, BLOCK_HEADING, "Dollars for a million tokens that met the SLO");
    layout_add(l, BLOCK_NOTE, "%s", w->name.workload);
    layout_add_chart(l, chart_cost, w);
    layout_add(l, BLOCK_TABLE,
               "Offer\t>Overall\t>P5\t>P50\t>P95\t>Tokens/s a GPU\t>GPUs\t>Dead\tGPU");
    FOR_EACH (const offer_cost, c, w->offers) {
        const double *usd = c->usd_per_million;
        layout_add(l, BLOCK_ROW, "%zu %s\t%s\t%s\t%s\t%s\t%s\t%zu\t%zu\t%s", c->rank,
                   provider_label(c->provider), figure(c->usd_per_million_delivered).text,
                   figure(usd[P5]).text, figure(usd[P50]).text, figure(usd[P95]).text,
                   figure(c->tokens_per_s_per_gpu[P50]).text, c->gpus, c->dead_gpus,
                   c->group->name.gpu);
    }
    layout_add(l, BLOCK_TABLE,
               "Offer\tTerms\tDate\t>$/hour\t>All in\t>Months committed\t"
               ">GPUs in a zone\t>Tokens/s in a zone");
    FOR_EACH (const offer_cost, c, w->offers) {
        const offer *o = &c->offer;
        layout_add(l, BLOCK_ROW, "%zu %s\t%s\t%s\t%s\t%s\t%s\t%s\t%s", c->rank,
                   provider_label(c->provider), or_dash(c->terms), or_dash(date_of(o->date_s).text),
                   figure(o->usd_per_hour).text, figure(offer_hourly(o)).text,
                   in_full(o->commitment_months).text, in_full(o->capacity).text,
                   figure(c->zone_tokens_per_s).text);
    }
    add_gaps(l, w);
}

layout analysis_layout(const analysis *a, bool on_page)
{
    layout l = {0};
    if (on_page) {
        layout_add_hosts(&l, &a->hosts, true);
    }
    layout_add(&l, BLOCK_HEADING, "Findings");
    buffer findings = findings_of(a, &l.pool);
    FOR_EACH (const finding, one, findings) {
        layout_add(&l, BLOCK_ITEM, "%s", one->text);
    }
    if (!on_page) {
        layout_add_hosts(&l, &a->hosts, false);
    }
    const setup *before = NULL;
    FOR_EACH (const group, g, a->groups) {
        if (g->name.setup != before) {
            add_setup(&l, a, &g->name);
        }
        before = g->name.setup;
    }
    FOR_EACH (const workload_cost, w, a->costs) {
        add_cost(&l, w);
    }
    return l;
}
