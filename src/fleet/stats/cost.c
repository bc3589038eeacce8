#include "fleet/stats/cost.h"

#include "fleet/phrase.h"
#include "fleet/warnings.h"

static offer_cost cost_of(const offer *o, const group *g, const provider_figures *at, pool *memory)
{
    const double *goodput = at->figures.at;
    double gpus = offer_gpus(o, g->name.setup);
    offer_cost c = {*o,
                    g,
                    at->name,
                    pool_text(memory, fleet_label(g->fleet, o->terms)),
                    at->figures.gpus,
                    floor(o->capacity / gpus) * goodput[P50]};
    for (size_t i = 0; i < PERCENTILE_COUNT; i++) {
        /* A cost's P95 comes from the slow end of the GPUs, which is the goodput's P5. */
        double usd = usd_per_million(o, g->name.setup, goodput[P95 - i]);
        c.usd_per_million[i] = isfinite(usd) ? usd : NAN;
        c.tokens_per_s_per_gpu[i] = goodput[i] / gpus;
    }
    return c;
}

/* What the GPUs of one provider delivered. */
typedef struct delivery {
    double gpus, dead_gpus, tokens_per_s;
} delivery;

/* For each provider. A GPU delivers the mean of its runs, and a run that failed delivers nothing.
 */
static delivery *sum_deliveries(const fleet *f, const series *s)
{
    struct {
        double runs, tokens_per_s;
    } *gpus = calloc(f->gpus.count + 1, sizeof *gpus);
    delivery *all = gpus ? calloc(f->providers.count + 1, sizeof *all) : NULL;
    if (!all) {
        free(gpus);
        return NULL;
    }
    FOR_EACH (const point, p, s->points) {
        gpus[fleet_run(f, p->run)->gpu].runs++;
        gpus[fleet_run(f, p->run)->gpu].tokens_per_s += p->value;
    }
    FOR_EACH (const run, r, f->runs) {
        gpus[r->gpu].runs += r->setup == s->setup && r->state >= RUN_FAILED;
    }
    for (string_id id = 1; id <= f->gpus.count; id++) {
        delivery *d = &all[BUFFER_ITEMS(f->owners, gpu_owner)[id - 1].provider];
        if (gpus[id].runs > 0) {
            d->gpus++;
            d->dead_gpus += gpus[id].tokens_per_s <= 0;
            d->tokens_per_s += gpus[id].tokens_per_s / gpus[id].runs;
        }
    }
    free(gpus);
    return all;
}

static void add_delivery(offer_cost *c, const delivery *d)
{
    double usd = usd_per_million(&c->offer, c->group->name.setup, d->tokens_per_s / d->gpus);
    c->usd_per_million_delivered = isfinite(usd) ? usd : NAN;
    c->dead_gpus = (size_t)d->dead_gpus;
    c->gpus = (size_t)d->gpus;
}

static buffer compare_prices(const offer_cost *one, const offer_cost *other, pool *memory)
{
    const offer *a = &one->offer;
    const offer *b = &other->offer;
    buffer warnings = {0};
    if (!a->terms || !b->terms) {
        pool_add_sentence(memory, &warnings, "the terms are not known for both");
    } else if (a->terms != b->terms) {
        pool_add_sentence(memory, &warnings, "the terms differ: %s against %s", one->terms,
                          other->terms);
    }
    if (fabs(a->commitment_months - b->commitment_months) > 0) {
        pool_add_sentence(memory, &warnings, "the commitments differ: %g months against %g",
                          a->commitment_months, b->commitment_months);
    }
    if (a->date_s == NO_TIME || b->date_s == NO_TIME) {
        pool_add_sentence(memory, &warnings, "the dates are not known for both");
    } else if (strcmp(date_of(a->date_s).text, date_of(b->date_s).text) != 0) {
        size_t days = divide_up((uint64_t)llabs(a->date_s - b->date_s), DAY_S);
        pool_add_sentence(memory, &warnings, "the dates differ by %s: %s against %s",
                          counted(days, "day").text, date_of(a->date_s).text,
                          date_of(b->date_s).text);
    }
    return pool_keep(memory, warnings);
}

/* Cost is price over goodput, so the logarithm of a ratio of costs is a sum of two. The gap in
 * dollars is split in the same proportion, which leaves no rest and favours neither. */
static cost_gap gap_between(const offer_cost *one, const offer_cost *cheapest, pool *memory)
{
    double cost = one->usd_per_million_delivered;
    double least = cheapest->usd_per_million_delivered;
    double price = log(offer_hourly(&one->offer) / offer_hourly(&cheapest->offer));
    double total = log(cost / least);
    double scale = fabs(total) > 1e-9 ? (cost - least) / total : cost;
    return (cost_gap){cost - least, cost / least, scale * price, scale * (total - price),
                      compare_prices(one, cheapest, memory)};
}

static void add_to_workload(buffer *costs, const offer_cost *c)
{
    FOR_EACH (workload_cost, w, *costs) {
        if (w->name.setup->workload == c->group->name.setup->workload) {
            LIST_ADD(w->offers, *c);
            return;
        }
    }
    workload_cost first = {c->group->name};
    LIST_ADD(first.offers, *c);
    LIST_ADD(*costs, first);
}

static void warn_of_setup(fleet *f, const setup *s, const offer *o)
{
    const char *workload = fleet_label(f, s->workload);
    if (!strstr(workload, "slo.") && !setup_is(f, s, "table")) {
        fleet_warn(f, "no_slo", "Costs of runs with no --slo, where every token counts", "%s, %s",
                   fleet_provider(f, o->provider), workload);
    }
    if (s->gpus == 0 && isnan(o->gpus)) {
        fleet_warn(f, "no_gpu_count",
                   "Costs that take one GPU, as the records name none and no price has server_gpus",
                   "%s", fleet_provider(f, o->provider));
    }
}

static void add_offers(fleet *f, const group *g, buffer *costs, pool *memory)
{
    delivery *deliveries = sum_deliveries(f, g->name.series);
    if (!deliveries) {
        memory->failed = true;
        return;
    }
    buffer offers = offers_find(f, g->name.series);
    FOR_EACH (const provider_figures, at, g->providers) {
        bool priced = false;
        FOR_EACH (const offer, o, offers) {
            if (o->provider == at->id) {
                offer_cost c = cost_of(o, g, at, memory);
                add_delivery(&c, &deliveries[at->id]);
                add_to_workload(costs, &c);
                warn_of_setup(f, g->name.setup, o);
                priced = true;
            }
        }
        if (!priced && (f->sheet.size || offers.size)) {
            fleet_warn(f, "no_price", "Providers' GPUs with no price", "%s, %s",
                       provider_label(at->name), g->name.gpu);
        }
    }
    memory->failed |= offers.failed;
    buffer_free(&offers);
    free(deliveries);
}

buffer fleet_costs(fleet *f, buffer groups, pool *memory)
{
    buffer costs = {0};
    FOR_EACH (const group, g, groups) {
        if (strcmp(g->name.metric, METRIC_GOODPUT) == 0) {
            add_offers(f, g, &costs, memory);
        }
    }
    FOR_EACH (workload_cost, w, costs) {
        LIST_SORT(w->offers, offer_cost, usd_per_million_delivered, 1, provider);
        const offer_cost *cheapest = BUFFER_ITEMS(w->offers, offer_cost);
        FOR_EACH (offer_cost, c, w->offers) {
            c->rank = (size_t)(c - cheapest) + 1;
            c->gap = c == cheapest ? (cost_gap){0} : gap_between(c, cheapest, memory);
        }
        w->offers = pool_keep(memory, w->offers);
    }
    if (f->sheet.size > 0 && !fleet_has_metric(f, METRIC_GOODPUT)) {
        fleet_warn(f, "no_goodput", "Price sheets of no use", "nothing has " METRIC_GOODPUT);
    }
    return pool_keep(memory, costs);
}
