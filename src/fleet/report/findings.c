#include "fleet/report/findings.h"

#include "fleet/phrase.h"

#define FINDINGS_MAX 7
#define FIRST 1e9 /* the weight of cost, which only health outweighs */
#define HOSTS_NAMED_MAX 3

typedef struct findings {
    pool *pool;
    buffer list;
    const char *subject; /* of the group in hand */
} findings;

#define ADD(found, weight, ...)                                                                    \
    buffer_append(&(found)->list, &(finding){weight, pool_printf((found)->pool, __VA_ARGS__)},     \
                  sizeof(finding))

/* Such as "fp16_tflops on H100", with the settings in which it differs from its like. */
static const char *subject_of(const analysis *a, const series_name *own, pool *memory)
{
    buffer text = {0};
    bool named = strcmp(own->gpu, UNKNOWN_GPU) != 0;
    buffer_printf(&text, "%s%s%s", own->metric, named ? " on " : "", named ? own->gpu : "");
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach (own->setup->settings, name, value) {
        bool differs = false;
        FOR_EACH (const group, other, a->groups) {
            differs |= other->name.series->metric == own->series->metric &&
                       !json_equal(json_object_get(other->name.setup->settings, name), value);
        }
        if (differs) {
            buffer_printf(&text, ", %s %s", name, json_string_value(value));
        }
    }
    const char *subject = pool_text(memory, buffer_text(&text));
    buffer_free(&text);
    return subject;
}

static void of_providers(findings *found, const group *g)
{
    const provider_figures *best = BUFFER_ITEMS(g->providers, provider_figures);
    const provider_figures *worst = best + BUFFER_COUNT(g->providers, provider_figures) - 1;
    if (best == worst) {
        return;
    }
    const distribution *a = &best->figures;
    const distribution *b = &worst->figures;
    double gap = fabs(b->at[P50] / a->at[P50] - 1);
    bool clear = a->intervals[P50].low > b->intervals[P50].high ||
                 b->intervals[P50].low > a->intervals[P50].high;
    ADD(found, clear ? gap : gap / 10,
        "%s: the median GPU at %s is %s behind that at %s (%s against %s; %zu and %s).%s",
        found->subject, provider_label(worst->name), percent(gap).text, provider_label(best->name),
        figure(b->at[P50]).text, figure(a->at[P50]).text, b->gpus, counted(a->gpus, "GPU").text,
        clear ? "" : " That may be chance.");
}

static void of_slow_gpus(findings *found, const group *g)
{
    FOR_EACH (const outlier, slowest, LIST_HEAD_OF(g->slow.listed, outlier, 1)) {
        double gap = fabs(slowest->from_p50);
        ADD(found, gap / 2, "%s: %zu of %s %s slow. The slowest, %s%s%s, is %s behind the median.",
            found->subject, g->slow.count, counted(g->figures.gpus, "GPU").text,
            g->slow.count == 1 ? "is" : "are", slowest->uuid, slowest->provider[0] ? " at " : "",
            slowest->provider, percent(gap).text);
    }
}

static void of_slow_groups(findings *found, const group *g)
{
    FOR_EACH (const slow_group, s, g->slow_groups) {
        double gap = fabs(s->p50 / s->provider_p50 - 1);
        if (s->gpus > 1 && s->of_gpus < g->figures.gpus) {
            ADD(found, gap,
                "%s: %zu of the %s at %s are a slow group, %s behind its median (%s against %s).",
                found->subject, s->gpus, counted(s->of_gpus, "GPU").text,
                provider_label(s->provider), percent(gap).text, figure(s->p50).text,
                figure(s->provider_p50).text);
        }
    }
}

static void of_dip_test(findings *found, const dip_test *t)
{
    const char *provider = t->provider ? t->provider : "";
    if (t->gap > 0) {
        ADD(found, t->gap,
            "%s: the GPUs%s%s form two clusters, %s apart: %zu near %s and %zu near %s.",
            found->subject, provider[0] ? " at " : "", provider, percent(t->gap).text,
            t->lower.gpus, figure(t->lower.p50).text, t->upper.gpus, figure(t->upper.p50).text);
    }
}

static void of_clusters(findings *found, const group *g)
{
    of_dip_test(found, &g->clusters.all);
    FOR_EACH (const dip_test, t, g->clusters.within_providers) {
        of_dip_test(found, t);
    }
}

static void of_trend(findings *found, const trend *t, const char *whose)
{
    if (t->found) {
        ADD(found, 2 * fabs(t->per_30_days), "%s: %s %s by %s in 30 days.", found->subject, whose,
            t->per_30_days < 0 ? "falls" : "rises", percent(fabs(t->per_30_days)).text);
    }
}

static void of_drift(findings *found, const group *g)
{
    of_trend(found, &g->drift.same_gpus, "a GPU's own figure");
    of_trend(found, &g->drift.new_gpus, "the figure of newly rented GPUs");
}

static void of_spread(findings *found, const group *g)
{
    const double *at = g->figures.at;
    if (g->figures.gpus == 1) {
        ADD(found, 0, "%s: %s on one GPU, from %s. One GPU says nothing of a fleet.",
            found->subject, figure(at[P50]).text, counted(g->figures.runs, "run").text);
    } else {
        ADD(found, fabs((at[P95] - at[P5]) / at[P50]) / 3,
            "%s: %s have a median of %s, and go from %s at P5 to %s at P95.", found->subject,
            counted(g->figures.gpus, "GPU").text, figure(at[P50]).text, figure(at[P5]).text,
            figure(at[P95]).text);
    }
}

/* The kinds of finding about one group. */
static void (*const finders[])(findings *, const group *) = {
    of_providers, of_slow_gpus, of_slow_groups, of_clusters, of_drift, of_spread};

static double least_cost(const workload_cost *w)
{
    return fmin(BUFFER_ITEMS(w->offers, offer_cost)->usd_per_million_delivered, INFINITY);
}

static void of_cost(findings *found, const workload_cost *w, bool among_others)
{
    if (isinf(least_cost(w))) {
        ADD(found, FIRST, "No offer serves any token within the SLO.");
        return;
    }
    const offer_cost *best = BUFFER_ITEMS(w->offers, offer_cost);
    const offer_cost *next = BUFFER_COUNT(w->offers, offer_cost) > 1 ? best + 1 : NULL;
    buffer text = {0};
    buffer_printf(&text, "%s's %s %s $%s for a million good tokens over all its GPUs",
                  provider_label(best->provider), best->group->name.gpu,
                  next ? "is the cheapest, at" : "costs",
                  figure(best->usd_per_million_delivered).text);
    if (isfinite(best->usd_per_million[P95])) {
        buffer_printf(&text, " and $%s at P95", figure(best->usd_per_million[P95]).text);
    }
    if (next && isfinite(next->gap.ratio)) {
        buffer_printf(&text, ". The next offer, %s's %s, costs %s more",
                      provider_label(next->provider), next->group->name.gpu,
                      percent(next->gap.ratio - 1).text);
    }
    for (size_t i = 0; next && i < BUFFER_COUNT(next->gap.warnings, const char *); i++) {
        buffer_printf(&text, "%s %s", i ? ";" : ", but",
                      BUFFER_ITEMS(next->gap.warnings, const char *)[i]);
    }
    if (among_others) {
        buffer_printf(&text, ". That is on the cheapest workload: %s", w->name.workload);
    }
    ADD(found, FIRST, "%s.", buffer_text(&text));
    buffer_free(&text);
    FOR_EACH (const offer_cost, c, w->offers) {
        if (c->dead_gpus > 0) {
            ADD(found, 1 + (double)c->dead_gpus / (double)c->gpus,
                "%zu of the %s at %s delivered no good token, and still cost money.", c->dead_gpus,
                counted(c->gpus, "GPU").text, provider_label(c->provider));
        }
    }
}

static void of_health(findings *found, const host_list *hosts)
{
    size_t count = 0;
    buffer text = {0};
    FOR_EACH (const host, h, hosts->hosts) {
        if (h->faulty && count++ < HOSTS_NAMED_MAX) {
            buffer_printf(&text, " %s: %s", h->name, BUFFER_ITEMS(h->reasons, host_reason)->text);
        }
    }
    if (count > 0) {
        ADD(found, 2 * FIRST, "%zu of %s %s faulty.%s", count,
            counted(BUFFER_COUNT(hosts->hosts, host), "host").text, count == 1 ? "is" : "are",
            buffer_text(&text));
    }
    buffer_free(&text);
}

buffer findings_of(const analysis *a, pool *memory)
{
    findings found = {memory};
    of_health(&found, &a->hosts);
    const workload_cost *cheapest = NULL;
    FOR_EACH (const workload_cost, w, a->costs) {
        cheapest = !cheapest || least_cost(w) < least_cost(cheapest) ? w : cheapest;
    }
    if (cheapest) {
        of_cost(&found, cheapest, BUFFER_COUNT(a->costs, workload_cost) > 1);
    }
    FOR_EACH (const group, g, a->groups) {
        found.subject = g->headline ? subject_of(a, &g->name, memory) : NULL;
        for (size_t i = 0; found.subject && i < COUNT_OF(finders); i++) {
            finders[i](&found, g);
        }
    }
    LIST_SORT(found.list, finding, weight, -1, text);
    buffer all = pool_keep(memory, found.list);
    return LIST_HEAD_OF(all, finding, FINDINGS_MAX);
}
