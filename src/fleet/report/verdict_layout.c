#include "fleet/report/verdict_layout.h"

#include "fleet/phrase.h"

#define GPUS_SHOWN_MAX 3

static const char *relation(const clause *c)
{
    return c->sign > 0 ? ">=" : "<=";
}

static void add_fleet(layout *l, const verdict *v)
{
    if (v->more_to_pass > 0) {
        layout_add(l, BLOCK_NOTE,
                   "A pass takes %s, on GPUs not seen before, if none misses a limit. A fail "
                   "takes %zu, if all do.",
                   counted(v->more_to_pass, "more allocation").text, v->more_to_fail);
    }
    layout_add(l, BLOCK_TABLE,
               "Clause\t>Allocations\t>Missed\t>In doubt\t>Estimate\t>Proven\tVerdict");
    FOR_EACH (const clause_verdict, c, v->clauses) {
        layout_add(l, BLOCK_ROW, "%s P%g %s %g\t%zu\t%zu\t%zu\t%s\t%s\t%s", c->metric,
                   c->clause->percentile, relation(c->clause), c->clause->limit, c->allocations,
                   c->misses, c->doubtful, figure(c->estimate).text, figure(c->proven).text,
                   fleet_outcomes[c->outcome]);
    }
    layout_add(l, BLOCK_TABLE, "Worst GPUs that missed\tMetric\t>Value");
    FOR_EACH (const clause_verdict, c, v->clauses) {
        size_t shown = c->outcome == PASS ? 0 : GPUS_SHOWN_MAX;
        FOR_EACH (const gpu_verdict, g, LIST_HEAD_OF(c->listed, gpu_verdict, shown)) {
            layout_add(l, BLOCK_ROW, "%s\t%s\t%s", g->uuid, c->metric,
                       isfinite(g->value) ? figure(g->value).text : "failed");
        }
    }
}

static void add_machine(layout *l, const verdict *v)
{
    layout_add(l, BLOCK_TABLE, "Limit\tGPU\t>Value\t>Percentile\t>Among\tVerdict");
    FOR_EACH (const clause_verdict, c, v->clauses) {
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

layout verdict_layout(const verdict *v)
{
    layout l = {0};
    if (v->of_machine) {
        layout_add(&l, BLOCK_HEADING, "This machine: %s", machine_outcomes[v->outcome]);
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
    (v->of_machine ? add_machine : add_fleet)(&l, v);
    layout_add(&l, BLOCK_TABLE, "GPU to retest\tReason");
    FOR_EACH (const retest, r, v->retests) {
        layout_add(&l, BLOCK_ROW, "%s\t%s", r->uuid, r->reason);
    }
    return l;
}
