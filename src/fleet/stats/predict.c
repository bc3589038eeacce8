/* A server is the GPU, or the set of GPUs, behind one figure of throughput. Each is paired with its
 * figure in a microbenchmark of the same hardware, and the pairs give Pearson's correlation. */
#include "fleet/stats/predict.h"

#include "base/text.h"

#include <stdlib.h>

#define PAIRS_MIN 4

/* A serving GPU, or one of several that serve together. */
typedef struct member {
    string_id gpu;
    const gpu_runs *server;
} member;

typedef struct target {
    population servers;
    buffer members;
    double *figures; /* for each GPU of the fleet, the predictor's; else NAN */
} target;

static void list_members(const fleet *f, target *t)
{
    for (const gpu_runs *c = t->servers.gpus; c < t->servers.gpus + t->servers.count; c++) {
        for (slice rest = slice_of(fleet_gpu(f, c->name)); rest.size > 0;) {
            member m = {string_find(&f->gpus, text_cut(&rest, '+')), c};
            buffer_append(&t->members, &m, sizeof m);
        }
    }
}

/* GPUs that serve together go at the pace of the worst. */
static moments pair_up(const target *t, double sign)
{
    moments pairs = {0};
    const member *end = BUFFER_ITEMS(t->members, member) + BUFFER_COUNT(t->members, member);
    for (const member *m = BUFFER_ITEMS(t->members, member); m < end;) {
        const gpu_runs *server = m->server;
        double worst = INFINITY;
        bool whole = true;
        for (; m < end && m->server == server; m++) {
            whole &= !isnan(t->figures[m->gpu]);
            worst = fmin(worst, sign * t->figures[m->gpu]);
        }
        double own = t->figures[server->name];
        if (whole || !isnan(own)) {
            moments_add(&pairs, isnan(own) ? sign * worst : own, server->median);
        }
    }
    return pairs;
}

static void try_predictor(target *t, const series *s, buffer *list)
{
    population p;
    population_open(&p, t->servers.fleet, s, t->servers.pool);
    for (size_t i = 0; i < p.count; i++) {
        t->figures[p.gpus[i].name] = p.gpus[i].median;
    }
    moments pairs = pair_up(t, series_sign(s));
    if (pairs.count >= PAIRS_MIN && pairs.xx > 0 && pairs.yy > 0) {
        double r = fmax(-1, fmin(1, pairs.xy / sqrt(pairs.xx * pairs.yy)));
        size_t hosts = population_hosts(&t->servers, (size_t)pairs.count);
        /* Of Fisher's z. */
        double margin = hosts >= PAIRS_MIN ? student_975(INFINITY) / sqrt((double)hosts - 3) : NAN;
        interval bounds = {tanh(atanh(r) - margin), tanh(atanh(r) + margin)};
        predictor one = {population_name(&p), (size_t)pairs.count, r, bounds, r * r};
        LIST_ADD(*list, one);
    }
    for (size_t i = 0; i < p.count; i++) {
        t->figures[p.gpus[i].name] = NAN;
    }
    population_free(&p);
}

static void predict(const fleet *f, target *t, buffer *predictions)
{
    prediction one = {population_name(&t->servers)};
    list_members(f, t);
    FOR_EACH (const series, s, f->series) {
        const setup *of = fleet_setup(f, s->setup);
        if (!setup_is(f, of, "replay") && !metric_is_of(fleet_label(f, s->metric), "replay") &&
            strstr(fleet_label(f, one.name.setup->hardware), fleet_label(f, of->hardware))) {
            try_predictor(t, s, &one.predictors);
        }
    }
    LIST_SORT(one.predictors, predictor, r2, -1, name.metric);
    one.predictors = pool_keep(t->servers.pool, one.predictors);
    if (one.predictors.size > 0) {
        LIST_ADD(*predictions, one);
    }
}

buffer fleet_predictions(const fleet *f, pool *memory)
{
    buffer predictions = {0};
    double *figures = malloc((f->gpus.count + 1) * sizeof *figures);
    for (size_t i = 0; figures && i <= f->gpus.count; i++) {
        figures[i] = NAN;
    }
    FOR_EACH (const setup, of, f->setups) {
        const series *s = setup_series(f, of, METRIC_THROUGHPUT);
        s = s ? s : setup_series(f, of, METRIC_GOODPUT);
        target t = {.figures = figures};
        if (s && figures && population_open(&t.servers, f, s, memory)) {
            predict(f, &t, &predictions);
        }
        memory->failed |= !figures || t.members.failed;
        population_free(&t.servers);
        buffer_free(&t.members);
    }
    free(figures);
    return pool_keep(memory, predictions);
}
