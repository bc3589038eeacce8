#include "fleet/report/verdict_layout.h"

#include "fleet/phrase.h"
#include "fleet/report/hosts_layout.h"

#define GPUS_SHOWN_MAX 3

static const char *relation(const clause *c)
{
    return c->sign > 0 ? ">=" : "<=";
}

static const char *name_clause(layout *l, const clause_verdict *v)
{
    const clause *c = v->clause;
    if (c->scope == SCOPE_SPREAD) {
        return pool_printf(&l->pool, "%s within %g%% in each host", v->metric, c->limit);
    }
    return c->scope == SCOPE_EVERY_GPU
               ? pool_printf(&l->pool, "%s %s %g everywhere", v->metric, relation(c), c->limit)
               : pool_printf(&l->pool, "%s P%g %s %g", v->metric, c->percentile, relation(c),
                             c->limit);
}

/* A cost has the buyer's other costs in it, which are not for the provider to see. */
static bool is_shown(const verdict *v, const clause_verdict *c, bool on_page)
{
    return !(c->clause->of_cost && on_page && v->hosts.fleet->options.only_provider);
}

static void add_cluster(layout *l, const verdict *v, bool on_page)
{
    layout_add(l, BLOCK_TABLE, "Clause\t>Hosts\t>Missed\t>In doubt\t>Worst\tVerdict");
    FOR_EACH (const clause_verdict, c, v->clauses) {
        if (is_shown(v, c, on_page) && (v->of_machine ? c->clause->scope == SCOPE_SPREAD
                                                      : c->clause->scope != SCOPE_PERCENTILE)) {
            layout_add(l, BLOCK_ROW, "%s\t%zu\t%zu\t%zu\t%s%s\t%s", name_clause(l, c),
                       c->allocations, c->misses, c->doubtful, figure(c->estimate).text,
                       c->clause->scope == SCOPE_SPREAD ? "%" : "",
                       (v->of_machine ? machine_outcomes : fleet_outcomes)[c->outcome]);
        }
    }
}

static void add_fleet(layout *l, const verdict *v, bool on_page)
{
    if (v->more_to_pass > 0) {
        layout_add(l, BLOCK_NOTE,
                   "A pass takes %s, on GPUs not seen before, if none misses a limit. A fail "
                   "takes %zu, if all do.",
                   counted(v->more_to_pass, "more allocation").text, v->more_to_fail);
        layout_add(l, BLOCK_NOTE,
                   "A percentile speaks of the provider's other hosts too. To judge only the hosts "
                   "that you have, use a limit like fp16_tflops.min.%s",
                   v->sequential ? ""
                                 : " If you will ask again after more rentals, set sequential = "
                                   "yes under [evidence].");
    }
    layout_add(l, BLOCK_TABLE,
               "Clause\t>Allocations\t>Missed\t>In doubt\t>Estimate\t>Proven\tVerdict");
    FOR_EACH (const clause_verdict, c, v->clauses) {
        if (!is_shown(v, c, on_page) || c->clause->scope != SCOPE_PERCENTILE) {
            continue;
        }
        layout_add(l, BLOCK_ROW, "%s\t%zu\t%zu\t%zu\t%s\t%s\t%s", name_clause(l, c), c->allocations,
                   c->misses, c->doubtful, figure(c->estimate).text, figure(c->proven).text,
                   fleet_outcomes[c->outcome]);
    }
    layout_add(l, BLOCK_TABLE, "Worst GPUs that missed\tHost\tMetric\t>Value");
    FOR_EACH (const clause_verdict, c, v->clauses) {
        size_t shown =
            c->outcome == PASS || c->clause->scope != SCOPE_PERCENTILE || !is_shown(v, c, on_page)
                ? 0
                : GPUS_SHOWN_MAX;
        FOR_EACH (const gpu_verdict, g, LIST_HEAD_OF(c->listed, gpu_verdict, shown)) {
            layout_add(l, BLOCK_ROW, "%s\t%s\t%s\t%s", g->uuid, g->host, c->metric,
                       isfinite(g->value) ? figure(g->value).text : "failed");
        }
    }
}

static void add_machine(layout *l, const verdict *v, bool on_page)
{
    layout_add(l, BLOCK_TABLE, "Limit\tGPU\t>Value\t>Percentile\t>Among\tVerdict");
    FOR_EACH (const clause_verdict, c, v->clauses) {
        if (!is_shown(v, c, on_page) || c->clause->scope == SCOPE_SPREAD) {
            continue;
        }
        const char *limit =
            pool_printf(&l->pool, "%s %s %g", c->metric, relation(c->clause), c->clause->limit);
        if (c->listed.size == 0) {
            layout_add(l, BLOCK_ROW, "%s\t-\t-\t-\t-\tnot measured", limit);
        }
        FOR_EACH (const gpu_verdict, g, c->listed) {
            layout_add(l, BLOCK_ROW, "%s\t%s\t%s\t%s\t%s\t%s", limit, g->uuid,
                       figure(g->value).text, percent(g->percentile / 100).text,
                       counted(g->fleet_gpus, "GPU").text, machine_outcomes[g->outcome]);
        }
    }
}

layout verdict_layout(const verdict *v, bool on_page)
{
    layout l = {0};
    if (on_page) {
        layout_add_hosts(&l, &v->hosts, true);
        layout_add(&l, BLOCK_HEADING, "The contract");
    } else if (v->of_machine) {
        layout_add(&l, BLOCK_HEADING, "This machine: %s", machine_outcomes[v->outcome]);
    } else if (!v->samples) {
        layout_add(&l, BLOCK_HEADING, "The cluster of %s: %s",
                   counted(BUFFER_COUNT(v->hosts.hosts, host), "host").text,
                   fleet_outcomes[v->outcome]);
    } else {
        layout_add(&l, BLOCK_HEADING, "The fleet, at %g%% confidence: %s", 100 * v->confidence,
                   fleet_outcomes[v->outcome]);
    }
    FOR_EACH (const char *, reason, v->reasons) {
        layout_add(&l, BLOCK_NOTE, "%s", *reason);
    }
    if (v->retests.size > 0) {
        layout_add(&l, BLOCK_NOTE, "A pass waits for a new test of %s.",
                   counted(BUFFER_COUNT(v->retests, retest), "GPU").text);
    }
    (v->of_machine ? add_machine : add_fleet)(&l, v, on_page);
    add_cluster(&l, v, on_page);
    layout_add(&l, BLOCK_TABLE, "GPU to retest\tReason");
    FOR_EACH (const retest, r, v->retests) {
        layout_add(&l, BLOCK_ROW, "%s\t%s", r->uuid, r->reason);
    }
    if (!on_page) {
        layout_add_hosts(&l, &v->hosts, false);
    }
    return l;
}
