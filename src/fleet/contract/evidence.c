/* For one clause:
 *
 * 1. Find the one setup, among those that the contract covers, that has the clause's metric.
 * 2. List the observations, which are its admitted runs, by GPU and then by time.
 * 3. Score each GPU by the median of its runs since it last changed.
 * 4. Score each unit by its worst GPU. A union-find joins GPUs that share an allocation. */
#include "fleet/contract/evidence.h"

#include "base/text.h"
#include "fleet/stats/statistics.h"

#include <stdlib.h>

/* A run, with its value of the metric in hand; NAN if it has none. */
typedef struct observation {
    string_id gpu;
    uint32_t run;
    int64_t time_s;
    double value;
    bool candidate;
} observation;

static bool agrees(const char *wanted, const char *found)
{
    return !wanted || text_matches(slice_of(found), wanted);
}

/* "580" stands for 580.95.05 too. */
static bool driver_agrees(const char *wanted, const char *found)
{
    return !wanted || (slice_starts_with(slice_of(found), slice_of(wanted)) &&
                       (!found[strlen(wanted)] || found[strlen(wanted)] == '.'));
}

/* What a tool's log does not say cannot rule it out. */
static bool label_agrees(const run *r, const char *wanted, const char *found)
{
    return (r->imported && !found[0]) || agrees(wanted, found);
}

static bool is_of_the_rental(const contract *c, const fleet *f, const run *r)
{
    return r->candidate || (label_agrees(r, c->provider, fleet_provider(f, r->provider)) &&
                            label_agrees(r, c->region, fleet_label(f, r->region)) &&
                            label_agrees(r, c->instance_type, fleet_label(f, r->instance_type)));
}

static bool is_in_scope(const contract *c, const fleet *f, const run *r)
{
    return ((r->imported && !r->driver) || driver_agrees(c->driver, fleet_label(f, r->driver))) &&
           is_of_the_rental(c, f, r);
}

static uint32_t unit_of(const evaluation *v, string_id gpu)
{
    while (v->unit_of[gpu] != gpu) {
        gpu = v->unit_of[gpu] = v->unit_of[v->unit_of[gpu]];
    }
    return gpu;
}

static void join(evaluation *v, string_id gpu, string_id *first_of_place)
{
    *first_of_place = *first_of_place ? *first_of_place : gpu;
    v->unit_of[unit_of(v, gpu)] = unit_of(v, *first_of_place);
}

static void admit(evaluation *v, uint32_t index, string_id *gpu_of_place)
{
    const contract *c = v->contract;
    const run *r = fleet_run(v->fleet, index);
    if (!is_in_scope(c, v->fleet, r)) {
        return;
    }
    if (c->max_age_days > 0 &&
        (r->time_s == NO_TIME || (double)(v->now_s - r->time_s) > c->max_age_days * DAY_S)) {
        v->expired++;
        return;
    }
    v->admitted[index] = true;
    uint32_t *latest = &v->latest[r->gpu];
    *latest = *latest && fleet_run(v->fleet, *latest - 1)->time_s > r->time_s ? *latest : index + 1;
    uint64_t place = run_rental(r);
    if (place <= UINT32_MAX) {
        join(v, r->gpu, &gpu_of_place[place]);
    }
    /* A record's host may be a container, whose name is the same in every rental. */
    if (r->host && setup_is(v->fleet, fleet_setup(v->fleet, r->setup), "table")) {
        join(v, r->gpu, &gpu_of_place[r->host]);
    }
}

tw_status evaluation_open(evaluation *v, tw_error *error)
{
    const fleet *f = v->fleet;
    size_t gpus = f->gpus.count + 1;
    v->admitted = calloc(BUFFER_COUNT(f->runs, run) + 1, 1);
    v->latest = calloc(gpus, sizeof *v->latest);
    v->unit_of = calloc(gpus, sizeof *v->unit_of);
    v->measured = calloc(gpus, sizeof *v->measured);
    v->retests = json_object();
    string_id *gpu_of_place = calloc(f->places.count + 1, sizeof *gpu_of_place);
    bool ready = v->admitted && v->latest && v->unit_of && v->measured && gpu_of_place;
    for (string_id w = 0; ready && w < gpus; w++) {
        v->unit_of[w] = w;
    }
    for (uint32_t i = 0; ready && i < BUFFER_COUNT(f->runs, run); i++) {
        admit(v, i, gpu_of_place);
    }
    free(gpu_of_place);
    return ready ? TW_OK : fail_memory(error);
}

tw_status evaluation_open_hosts(evaluation *v, host_list *hosts, pool *memory, tw_error *error)
{
    const contract *c = v->contract;
    const fleet *f = v->fleet;
    uint8_t *counted = calloc(BUFFER_COUNT(f->runs, run) + 1, 1);
    if (!counted) {
        return fail_memory(error);
    }
    bool every = f->candidate || contract_is_for_cluster(c);
    for (size_t i = 0; i < BUFFER_COUNT(f->runs, run); i++) {
        const run *r = fleet_run(f, i);
        counted[i] =
            r->candidate == f->candidate &&
            (every ? is_of_the_rental(c, f, r)
                   : v->admitted[i] && contract_covers_setup(c, f, fleet_setup(f, r->setup)));
    }
    host_rules rules = {counted, (HEALTH_FAULTS & ~c->allowed) | c->forbidden, c->terms};
    v->hosts = hosts;
    tw_status status = hosts_open(hosts, f, &rules, memory, error);
    free(counted);
    return status;
}

void evaluation_free(evaluation *v)
{
    free(v->admitted);
    free(v->latest);
    free(v->unit_of);
    free(v->measured);
    json_decref(v->retests);
}

/* Where one machine is judged, only its own GPUs are asked for. */
static void ask_retest(evaluation *v, const run *r, const char *gpu, const char *reason)
{
    if (r->candidate == v->fleet->candidate) {
        json_object_set_new_nocheck(v->retests, gpu, json_string(reason));
    }
}

/* A GPU named in full stands for no other whose name has the same words and more. */
static void narrow_to_exact_name(const evaluation *v, bool *used)
{
    const fleet *f = v->fleet;
    string_id named = v->contract->gpu ? string_find(&f->labels, slice_of(v->contract->gpu)) : 0;
    bool exact = false;
    for (size_t i = 0; i < BUFFER_COUNT(f->setups, setup); i++) {
        exact |= used[i] && fleet_setup(f, i)->hardware == named;
    }
    for (size_t i = 0; exact && i < BUFFER_COUNT(f->setups, setup); i++) {
        used[i] &= fleet_setup(f, i)->gpus > 1 || fleet_setup(f, i)->hardware == named;
    }
}

/* One with the metric comes before one that might have had it, had any of its runs been valid. */
static tw_status find_setup(const evaluation *v, const clause *c, const setup **found,
                            tw_error *error)
{
    const fleet *f = v->fleet;
    bool used[FLEET_SERIES_MAX] = {0};
    const setup *unmeasured = NULL;
    for (size_t i = 0; i < BUFFER_COUNT(f->runs, run); i++) {
        used[fleet_run(f, i)->setup] |=
            v->admitted[i] && fleet_run(f, i)->candidate == f->candidate;
    }
    narrow_to_exact_name(v, used);
    for (size_t i = 0; i < BUFFER_COUNT(f->setups, setup); i++) {
        const setup *s = fleet_setup(f, i);
        if (!used[i] || !contract_covers_setup(v->contract, f, s)) {
            continue;
        }
        if (!setup_series(f, s, c->metric)) {
            unmeasured = metric_is_of(c->metric, fleet_label(f, s->kind)) ? s : unmeasured;
        } else if (*found) {
            return fail(error, TW_INVALID,
                        "%s, line %d: %s was measured on setups that cannot be pooled; choose one "
                        "with gpu under [hardware], or settings under [%s]: \"%.200s: %.400s\" and "
                        "\"%.200s: %.400s\"",
                        v->contract->path, c->line, c->metric, fleet_label(f, s->kind),
                        fleet_label(f, (*found)->hardware), fleet_label(f, (*found)->workload),
                        fleet_label(f, s->hardware), fleet_label(f, s->workload));
        } else {
            *found = s;
        }
    }
    *found = *found ? *found : unmeasured;
    return TW_OK;
}

static int compare_observations(const void *left, const void *right)
{
    const observation *a = left;
    const observation *b = right;
    int order = ORDER(a->gpu, b->gpu);
    order = order ? order : ORDER(a->candidate, b->candidate);
    order = order ? order : ORDER(a->time_s, b->time_s);
    return order ? order : ORDER(a->run, b->run);
}

static void list_observations(const evaluation *v, const setup *of, const series *s, buffer *list)
{
    const fleet *f = v->fleet;
    size_t next = 0;
    for (uint32_t i = 0; i < BUFFER_COUNT(f->runs, run); i++) {
        const run *r = fleet_run(f, i);
        observation t = {r->gpu, i, r->time_s, NAN, r->candidate};
        for (; s && next < BUFFER_COUNT(s->points, point) &&
               BUFFER_ITEMS(s->points, point)[next].run == i;
             next++) {
            t.value = BUFFER_ITEMS(s->points, point)[next].value;
        }
        if (v->admitted[i] && fleet_setup(f, r->setup) == of &&
            (r->state != RUN_VALID || !isnan(t.value))) {
            buffer_append(list, &t, sizeof t);
        }
    }
    if (list->size > 0) {
        qsort(list->data, BUFFER_COUNT(*list, observation), sizeof(observation),
              compare_observations);
    }
}

/* Why a run no longer stands for its GPU, or NULL. */
static const char *change_since(const evaluation *v, const run *r)
{
    const run *now = fleet_run(v->fleet, v->latest[r->gpu] - 1);
    if (v->contract->on_new_driver && r->driver && now->driver && r->driver != now->driver) {
        return "new_driver";
    }
    return v->contract->on_new_host && r->host && now->host && r->host != now->host ? "new_host"
                                                                                    : NULL;
}

/* The median of a GPU's runs since it last changed. A drop is a change too, and its first run
 * waits for a second. `scores` has room for them all. */
static double score_gpu(evaluation *v, const observation *runs, size_t count, double sign,
                        double *scores)
{
    const char *due = NULL;
    const run *r = NULL;
    size_t kept = 0;
    bool failed = false;
    for (const observation *t = runs; t < runs + count; t++) {
        r = fleet_run(v->fleet, t->run);
        const char *change = change_since(v, r);
        if (r->state == RUN_WRONG) {
            return -INFINITY;
        }
        if (change || r->state != RUN_VALID) {
            due = change && kept == 0 ? change : due;
            failed |= !change && r->state == RUN_FAILED;
            continue;
        }
        double drop = kept ? (scores[kept - 1] - sign * t->value) / fabs(scores[kept - 1]) : 0;
        bool dropped = v->contract->drop_percent > 0 && 100 * drop > v->contract->drop_percent;
        due = dropped ? "drop" : NULL;
        kept = dropped ? 0 : kept;
        scores[kept++] = sign * t->value;
        failed = false;
    }
    if (due) {
        ask_retest(v, r, fleet_gpu(v->fleet, r->gpu), due);
    }
    sort_numbers(scores, kept);
    return failed ? -INFINITY : quantile_of(scores, kept, 0.5);
}

bool contract_covers_offer(const contract *c, const fleet *f, const offer *o)
{
    return agrees(c->terms, fleet_label(f, o->terms)) &&
           agrees(c->provider, fleet_provider(f, o->provider));
}

static tw_status choose_offers(const evaluation *v, const series *s, evidence *e, tw_error *error)
{
    const fleet *f = v->fleet;
    e->offers = offers_find(f, s);
    offer *offers = BUFFER_ITEMS(e->offers, offer);
    size_t kept = 0;
    for (size_t i = 0; i < BUFFER_COUNT(e->offers, offer); i++) {
        const char *provider = fleet_provider(f, offers[i].provider);
        if (!contract_covers_offer(v->contract, f, &offers[i])) {
            continue;
        }
        for (size_t j = 0; j < kept; j++) {
            if (offers[j].provider == offers[i].provider) {
                return fail(error, TW_INVALID,
                            "%s: \"%s\" has offers on the terms \"%s\" and \"%s\"; choose one with "
                            "terms under [cost]",
                            v->contract->path, provider, fleet_label(f, offers[j].terms),
                            fleet_label(f, offers[i].terms));
            }
        }
        offers[kept++] = offers[i];
    }
    e->offers.size = kept * sizeof(offer);
    return e->offers.failed ? fail_memory(error) : TW_OK;
}

static double score_cost(const evaluation *v, const evidence *e, const run *r, double goodput)
{
    string_id provider =
        r->provider ? r->provider : BUFFER_ITEMS(v->fleet->owners, gpu_owner)[r->gpu - 1].provider;
    FOR_EACH (const offer, o, e->offers) {
        if (o->provider == provider) {
            return -usd_per_million(o, e->setup, goodput);
        }
    }
    return NAN;
}

static tw_status score_gpus(evaluation *v, const clause *c, const buffer *list, evidence *e,
                            tw_error *error)
{
    const observation *all = BUFFER_ITEMS(*list, observation);
    size_t count = BUFFER_COUNT(*list, observation);
    double *scores = list->failed ? NULL : calloc(count + 1, sizeof *scores);
    if (!scores) {
        return fail_memory(error);
    }
    for (size_t first = 0, end = 1; end <= count; end++) {
        const observation *last = &all[end - 1];
        if (end == count || all[end].gpu != last->gpu || all[end].candidate != last->candidate) {
            gpu_score w = {
                last->gpu, last->run,
                score_gpu(v, all + first, end - first, c->of_cost ? 1 : c->sign, scores)};
            w.score = c->of_cost ? score_cost(v, e, fleet_run(v->fleet, w.run), w.score) : w.score;
            if (v->hosts && v->hosts->faulty_gpus[w.gpu]) {
                w.score = -INFINITY;
            }
            buffer_append(last->candidate ? &e->candidate : &e->gpus, &w, sizeof w);
            v->measured[w.gpu] |= last->candidate == v->fleet->candidate;
            first = end;
        }
    }
    free(scores);
    return e->gpus.failed || e->candidate.failed ? fail_memory(error) : TW_OK;
}

/* A GPU that proves nothing leaves its unit in doubt, unless another has missed the limit. */
static tw_status form_units(const evaluation *v, const clause *c, evidence *e, tw_error *error)
{
    struct unit {
        double worst;
        bool scored, doubted;
    } *units = calloc(v->fleet->gpus.count + 1, sizeof *units);
    size_t count = BUFFER_COUNT(e->gpus, gpu_score);
    e->units = calloc(count + 1, sizeof *e->units);
    for (size_t i = 0; units && i < count; i++) {
        const gpu_score *w = &BUFFER_ITEMS(e->gpus, gpu_score)[i];
        struct unit *u = &units[unit_of(v, w->gpu)];
        const host *h = v->hosts ? hosts_of_run(v->hosts, w->run) : NULL;
        double score = h && h->log_faulty ? -INFINITY : w->score;
        *u = (struct unit){u->scored ? fmin(u->worst, score) : score, true,
                           u->doubted || isnan(score)};
    }
    bool ready = units && e->units;
    for (size_t i = 0; ready && i <= v->fleet->gpus.count; i++) {
        if (units[i].doubted && !(units[i].worst < c->sign * c->limit)) {
            e->doubtful_units++;
        } else if (units[i].scored) {
            e->units[e->unit_count++] = units[i].worst;
        }
    }
    free(units);
    sort_numbers(e->units, e->unit_count);
    return ready ? TW_OK : fail_memory(error);
}

tw_status evidence_gather(evaluation *v, const clause *c, evidence *e, tw_error *error)
{
    *e = (evidence){0};
    TRY(find_setup(v, c, &e->setup, error));
    const series *s = e->setup ? setup_series(v->fleet, e->setup, c->metric) : NULL;
    if (s && c->of_cost) {
        TRY(choose_offers(v, s, e, error));
    }
    buffer list = {0};
    list_observations(v, e->setup, s, &list);
    tw_status status = score_gpus(v, c, &list, e, error);
    buffer_free(&list);
    return status == TW_OK ? form_units(v, c, e, error) : status;
}

void evidence_free(evidence *e)
{
    buffer_free(&e->gpus);
    buffer_free(&e->candidate);
    buffer_free(&e->offers);
    free(e->units);
}

void evaluation_find_new_gpus(evaluation *v)
{
    const fleet *f = v->fleet;
    for (string_id w = 1; v->contract->on_new_uuid && w <= f->gpus.count; w++) {
        const run *r = v->latest[w] ? fleet_run(f, v->latest[w] - 1) : NULL;
        if (!r || v->measured[w] ||
            !hardware_is(fleet_label(f, fleet_setup(f, r->setup)->hardware),
                         v->contract->gpu ? v->contract->gpu : "")) {
            continue;
        }
        for (slice rest = slice_of(fleet_gpu(f, w)); rest.size > 0;) {
            char name[FLEET_NAME_MAX_BYTES + 1];
            slice one = text_cut(&rest, '+');
            snprintf(name, sizeof name, "%.*s", SLICE_ARG(one));
            if (!v->measured[string_find(&f->gpus, one)]) {
                ask_retest(v, r, name, "new_uuid");
            }
        }
    }
}
