/* What is not finite, and an empty text, become null. */
#include "fleet/report/json.h"

#include "fleet/phrase.h"
#include "fleet/report/findings.h"
#include "fleet/warnings.h"
#include "record/record.h"

#define LIST(list, type, describe) list_of(list, sizeof(type), describe)

static json_t *list_of(buffer list, size_t item_size, json_t *(*describe)(const void *))
{
    json_t *array = json_array();
    for (size_t at = 0; at < list.size; at += item_size) {
        json_array_append_new(array, describe(list.data + at));
    }
    return array;
}

/* The first object, with the second's members after its own. */
static json_t *joined(json_t *object, json_t *more)
{
    if (json_object_update_new(object, more) != 0) {
        json_decref(object);
        return NULL;
    }
    return object;
}

static json_t *number(double value)
{
    return isfinite(value) ? json_real(value) : json_null();
}

static json_t *count(size_t value)
{
    return json_integer((json_int_t)value);
}

static json_t *text_json(const void *item)
{
    return record_text(*(const char *const *)item);
}

static json_t *interval_json(interval i)
{
    return json_pack("[oo]", number(i.low), number(i.high));
}

static json_t *percentiles_json(const double *at)
{
    return json_pack("{so so so}", "p5", number(at[P5]), "p50", number(at[P50]), "p95",
                     number(at[P95]));
}

static json_t *name_json(const series_name *n)
{
    return json_pack("{so so sO so so}", "gpu", record_text(n->gpu), "kind", record_text(n->kind),
                     "settings", n->setup->settings, "workload", record_text(n->workload), "metric",
                     record_text(n->metric));
}

static json_t *warning_json(const void *item)
{
    const warning *w = item;
    buffer places = {(char *)w->places, MIN(w->count, WARNING_PLACES_MAX) * sizeof *w->places};
    return json_pack("{ss so so ss}", "kind", w->kind, "count", count(w->count), "places",
                     LIST(places, const char *, text_json), "message", w->message);
}

/* ---- Hosts ---- */

static json_t *reason_json(const void *item)
{
    return record_text(((const host_reason *)item)->text);
}

static json_t *host_json(const void *item)
{
    const host *h = item;
    return json_pack("{so so ss so so so}", "host", record_text(h->name), "provider",
                     record_text(h->provider), "action", host_action_names[h->action], "gpus",
                     count(h->gpus), "usd_per_month", number(h->usd_per_month), "reasons",
                     LIST(h->reasons, host_reason, reason_json));
}

static json_t *hosts_json(const host_list *list)
{
    size_t all = BUFFER_COUNT(list->hosts, host);
    return json_pack(
        "{so so so so}", "host_count", count(all), "usd_per_month",
        number(hosts_usd_per_month(list, HOST_KEEP)), "usd_per_month_to_replace",
        number(hosts_usd_per_month(list, HOST_REPLACE)), "hosts",
        LIST(LIST_HEAD_OF(list->hosts, host, all - list->counts[HOST_KEEP]), host, host_json));
}

/* ---- Groups ---- */

static json_t *distribution_json(const distribution *d)
{
    json_t *sizes = json_pack("{so so}", "gpus", count(d->gpus), "samples", count(d->runs));
    return joined(
        joined(sizes, percentiles_json(d->at)),
        json_pack("{s{so so so} so so so}", "intervals", "p5", interval_json(d->intervals[P5]),
                  "p50", interval_json(d->intervals[P50]), "p95", interval_json(d->intervals[P95]),
                  "min", number(d->min), "max", number(d->max), "range", number(d->range)));
}

static json_t *layer_json(const layer *l, level which)
{
    static const struct {
        const char *count, *values, *widest;
    } keys[LEVEL_COUNT] = {
        {"gpus", "samples", "uuid"}, {"providers", "gpus", "provider"}, {"providers"}};
    if (l->count == 0) {
        return json_null();
    }
    json_t *result =
        json_pack("{so so}", "range", number(l->range), keys[which].count, count(l->count));
    if (l->values > 0) {
        result = joined(result, json_pack("{so s{so so so}}", keys[which].values, count(l->values),
                                          "widest", keys[which].widest, record_text(l->widest.name),
                                          "range", number(l->widest.range), keys[which].values,
                                          count(l->widest.values)));
    }
    if (which == LEVEL_RUN) {
        json_object_set_new(result, "within_2_percent", number(l->steady_share));
    }
    return result;
}

static json_t *provider_json(const void *item)
{
    const provider_figures *p = item;
    return joined(
        joined(json_pack("{so}", "provider", record_text(p->name)), distribution_json(&p->figures)),
        json_pack("{so}", "reruns", layer_json(&p->reruns, LEVEL_RUN)));
}

static json_t *variance_json(const variance *v)
{
    return json_pack("{so so so so}", "provider", number(v->of[LEVEL_PROVIDER]), "gpu",
                     number(v->of[LEVEL_GPU]), "run", number(v->of[LEVEL_RUN]), "total",
                     number(v->total));
}

static json_t *term_json(term t)
{
    return json_pack("{so so}", "share", number(t.share), "degrees", count(t.degrees));
}

static json_t *regression_json(const regression *r)
{
    return json_pack("{so so so so so so}", "provider", term_json(r->provider), "gpu",
                     term_json(r->gpu), "month", term_json(r->month), "residual",
                     term_json(r->residual), "r2", number(r->r2), "adjusted_r2",
                     number(r->adjusted_r2));
}

static json_t *share_json(const void *item)
{
    const cluster_share *s = item;
    return json_pack("{so so}", "provider", record_text(s->provider), "gpus",
                     count((size_t)s->gpus));
}

static json_t *cluster_json(const cluster *c)
{
    return json_pack("{so so so}", "gpus", count(c->gpus), "p50", number(c->p50), "providers",
                     LIST(c->providers, cluster_share, share_json));
}

static json_t *dip_test_json(const void *item)
{
    const dip_test *t = item;
    json_t *result = json_pack("{so so}", "dip", number(t->dip), "p_value", number(t->p_value));
    if (t->gap > 0) {
        result =
            joined(result, json_pack("{so so so}", "gap", number(t->gap), "lower",
                                     cluster_json(&t->lower), "upper", cluster_json(&t->upper)));
    }
    if (t->provider) {
        json_object_set_new(result, "provider", record_text(t->provider));
    }
    return result;
}

static json_t *clusters_json(const clusters *c)
{
    return !c->tested ? json_null()
                      : joined(dip_test_json(&c->all),
                               json_pack("{so}", "within_providers",
                                         LIST(c->within_providers, dip_test, dip_test_json)));
}

static json_t *outlier_json(const void *item)
{
    const outlier *o = item;
    return json_pack("{so so so so so so}", "uuid", record_text(o->uuid), "host",
                     record_text(o->host), "provider", record_text(o->provider), "value",
                     number(o->value), "from_p50", number(o->from_p50), "samples", count(o->runs));
}

static json_t *outliers_json(const outliers *o)
{
    return json_pack("{so so so}", "gpus", count(o->count), "limit", number(o->limit), "cards",
                     LIST(o->listed, outlier, outlier_json));
}

static json_t *slow_group_json(const void *item)
{
    const slow_group *s = item;
    return json_pack("{so so so so}", "provider", record_text(s->provider), "gpus", count(s->gpus),
                     "p50", number(s->p50), "provider_p50", number(s->provider_p50));
}

static json_t *trend_json(const trend *t, const char *unit)
{
    return t->count == 0 ? json_null()
                         : json_pack("{so so so sb}", unit, count(t->count), "per_30_days",
                                     number(t->per_30_days), "interval", interval_json(t->interval),
                                     "found", t->found);
}

static json_t *month_json(const void *item)
{
    const month_median *m = item;
    return json_pack("{so so so}", "month", json_sprintf("%d-%02d", m->year, m->month), "gpus",
                     count(m->gpus), "p50", number(m->p50));
}

static json_t *drift_json(const drift *d)
{
    return json_pack("{so so so}", "same_cards", trend_json(&d->same_gpus, "gpus"), "new_cards",
                     trend_json(&d->new_gpus, "allocations"), "months",
                     LIST(d->months, month_median, month_json));
}

static json_t *group_json(const void *item)
{
    const group *g = item;
    json_t *start =
        joined(name_json(&g->name),
               json_pack("{ss}", "better", series_sign(g->name.series) > 0 ? "more" : "less"));
    json_object_set_new(start, "slow_groups", LIST(g->slow_groups, slow_group, slow_group_json));
    return joined(joined(start, distribution_json(&g->figures)),
                  json_pack("{so s{so so so} so so sb so so so so sb so}", "providers",
                            LIST(g->providers, provider_figures, provider_json), "layers", "run",
                            layer_json(&g->layers[LEVEL_RUN], LEVEL_RUN), "gpu",
                            layer_json(&g->layers[LEVEL_GPU], LEVEL_GPU), "provider",
                            layer_json(&g->layers[LEVEL_PROVIDER], LEVEL_PROVIDER), "variance",
                            variance_json(&g->variance), "regression",
                            regression_json(&g->regression), "two_clusters",
                            g->clusters.all.gap > 0, "clusters", clusters_json(&g->clusters),
                            "slow", outliers_json(&g->slow), "fast", outliers_json(&g->fast),
                            "drift", drift_json(&g->drift), "headline", g->headline, "series",
                            count((size_t)(g->name.series - fleet_series(g->fleet, 0)))));
}

/* ---- Costs and predictions ---- */

static json_t *gap_json(const cost_gap *g)
{
    return json_pack("{so so so so so}", "usd", number(g->usd), "ratio", number(g->ratio),
                     "price_usd", number(g->price_usd), "performance_usd",
                     number(g->performance_usd), "warnings",
                     LIST(g->warnings, const char *, text_json));
}

static json_t *offer_json(const void *item)
{
    const offer_cost *c = item;
    const offer *o = &c->offer;
    return json_pack("{so so so so ss so so so so so so so so so so so so so}", "provider",
                     record_text(c->provider), "gpu", record_text(c->group->name.gpu), "terms",
                     record_text(c->terms), "date", record_text(date_of(o->date_s).text), "source",
                     o->line ? "sheet" : "records", "usd_per_hour", number(o->usd_per_hour),
                     "effective_usd_per_hour", number(offer_hourly(o)), "commitment_months",
                     number(o->commitment_months), "committed_usd",
                     number(o->commitment_months * MONTH_HOURS * o->usd_per_hour), "usable_hours",
                     number(o->usable_hours), "capacity", number(o->capacity), "zone_tokens_per_s",
                     number(c->zone_tokens_per_s), "gpus", count(c->gpus), "tokens_per_s_per_gpu",
                     percentiles_json(c->tokens_per_s_per_gpu), "usd_per_million_tokens",
                     percentiles_json(c->usd_per_million), "usd_per_million_delivered",
                     number(c->usd_per_million_delivered), "dead_gpus", count(c->dead_gpus), "gap",
                     c->rank > 1 ? gap_json(&c->gap) : json_null());
}

static json_t *workload_json(const void *item)
{
    const workload_cost *w = item;
    return json_pack("{so sO so}", "workload", record_text(w->name.workload), "settings",
                     w->name.setup->settings, "offers", LIST(w->offers, offer_cost, offer_json));
}

static json_t *predictor_json(const void *item)
{
    const predictor *p = item;
    return joined(name_json(&p->name),
                  json_pack("{so so so so}", "gpus", count(p->gpus), "r", number(p->r), "interval",
                            interval_json(p->interval), "r2", number(p->r2)));
}

static json_t *prediction_json(const void *item)
{
    const prediction *p = item;
    return joined(name_json(&p->name),
                  json_pack("{so}", "predictors", LIST(p->predictors, predictor, predictor_json)));
}

static json_t *finding_json(const void *item)
{
    return record_text(((const finding *)item)->text);
}

json_t *analysis_json(const analysis *a)
{
    pool memory = {0};
    json_t *result = json_pack(
        "{so so so so so so so so}", "records", count(a->records), "first_date",
        record_text(date_of(a->first_s).text), "last_date", record_text(date_of(a->last_s).text),
        "findings", LIST(findings_of(a, &memory), finding, finding_json), "groups",
        LIST(a->groups, group, group_json), "costs", LIST(a->costs, workload_cost, workload_json),
        "predictions", LIST(a->predictions, prediction, prediction_json), "warnings",
        LIST(fleet_warnings(a->fleet), warning, warning_json));
    pool_free(&memory);
    return joined(result, hosts_json(&a->hosts));
}

/* ---- Verdicts ---- */

static json_t *gpu_json(const void *item)
{
    const gpu_verdict *g = item;
    return json_pack("{so so so so}", "uuid", record_text(g->uuid), "host", record_text(g->host),
                     "provider", record_text(g->provider), "value", number(g->value));
}

static json_t *machine_gpu_json(const void *item)
{
    const gpu_verdict *g = item;
    return joined(gpu_json(g),
                  json_pack("{ss so so}", "verdict", machine_outcomes[g->outcome], "percentile",
                            number(g->percentile), "fleet_gpus", count(g->fleet_gpus)));
}

static json_t *clause_json(const clause_verdict *v)
{
    const clause *c = v->clause;
    static const char *const scopes[] = {"percentile", "every_gpu", "spread"};
    return json_pack("{so ss sf ss sf si so so}", "metric", record_text(v->metric), "scope",
                     scopes[c->scope], "percentile", c->percentile, "bound",
                     c->sign > 0 && c->scope != SCOPE_SPREAD ? "floor" : "ceiling", "limit",
                     c->limit, "line", c->line, "gpu", record_text(v->gpu), "workload",
                     record_text(v->workload));
}

static json_t *machine_clause_json(const void *item)
{
    const clause_verdict *v = item;
    return joined(clause_json(v),
                  json_pack("{ss so}", "verdict", machine_outcomes[v->outcome], "cards",
                            LIST(v->listed, gpu_verdict, machine_gpu_json)));
}

static json_t *fleet_clause_json(const void *item)
{
    const clause_verdict *v = item;
    return joined(clause_json(v),
                  json_pack("{ss so so so so so so so so so}", "verdict",
                            fleet_outcomes[v->outcome], "allocations", count(v->allocations),
                            "gpus", count(v->gpus), "misses", count(v->misses), "doubtful",
                            count(v->doubtful), "estimate", number(v->estimate), "proven",
                            number(v->proven), "more_to_pass", count(v->more_to_pass),
                            "more_to_fail", count(v->more_to_fail), "cards",
                            LIST(v->listed, gpu_verdict, gpu_json)));
}

static json_t *retest_json(const void *item)
{
    const retest *r = item;
    return json_pack("{so ss}", "uuid", record_text(r->uuid), "reason", r->reason);
}

json_t *verdict_json(const verdict *v, fleet *f)
{
    json_t *result = json_pack(
        "{ss ss sf so so so}", "verdict",
        (v->of_machine ? machine_outcomes : fleet_outcomes)[v->outcome], "subject",
        v->of_machine ? "machine" : "fleet", "confidence", v->confidence, "reasons",
        LIST(v->reasons, const char *, text_json), "clauses",
        LIST(v->clauses, clause_verdict, v->of_machine ? machine_clause_json : fleet_clause_json),
        "retest", LIST(v->retests, retest, retest_json));
    if (!v->of_machine) {
        bool open = v->outcome == UNDECIDED && v->samples;
        json_object_set_new(result, "more_to_pass", open ? count(v->more_to_pass) : json_null());
        json_object_set_new(result, "more_to_fail", open ? count(v->more_to_fail) : json_null());
    }
    return joined(joined(result, hosts_json(&v->hosts)),
                  json_pack("{so}", "warnings", LIST(fleet_warnings(f), warning, warning_json)));
}
