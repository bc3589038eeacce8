/* "P5 is at least x" says that at most 5% of allocations fall below x. So each clause is an exact
 * binomial test of the count of misses, which assumes nothing of the distribution.
 *
 * A pass needs every clause to pass, and so keeps its confidence however many there are. A fail
 * needs only one, so they share the risk of a wrong fail. */
#include "fleet/contract/verdict.h"

#include "fleet/contract/cluster.h"
#include "fleet/phrase.h"
#include "fleet/stats/statistics.h"

#include <stdlib.h>

#define MORE_MAX ((size_t)1 << 30)
#define GPUS_LISTED_MAX 1000
#define NAMES_LISTED_MAX 5
#define NO_PRICE "Neither the records nor --prices have an offer on the contract's terms."

/* A verdict in the making. */
typedef struct judge {
    evaluation evaluation;
    const contract *contract;
    const fleet *fleet;
    verdict *verdict;
    pool *pool;
} judge;

const char *const fleet_outcomes[] = {"pass", "undecided", "fail"};
const char *const machine_outcomes[] = {"keep", "undecided", "return"};

/* Units in doubt count against a pass, and do not count towards a fail. */
typedef struct tally {
    size_t units, misses, doubtful;
    double allowed; /* the share that may miss */
    double pass_risk, fail_risk;
    double least_units;
    tail_fn *tail;
} tally;

static bool passes_with(const tally *t, size_t more)
{
    return (double)(t->units + more) >= t->least_units &&
           t->tail(t->misses + t->doubtful, t->units + more, t->allowed) <= t->pass_risk;
}

static bool fails_with(const tally *t, size_t more)
{
    return t->tail(t->units - t->misses, t->units + more, 1 - t->allowed) <= t->fail_risk;
}

static size_t fewest_more(const tally *t, bool (*decides)(const tally *, size_t))
{
    size_t low = 0;
    for (size_t high = MORE_MAX; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (decides(t, middle)) {
            high = middle;
        } else {
            low = middle + 1;
        }
    }
    return low;
}

static gpu_verdict describe_gpu(const judge *j, const clause *c, const gpu_score *g)
{
    const fleet *f = j->fleet;
    return (gpu_verdict){
        pool_text(j->pool, fleet_gpu(f, g->gpu)),
        pool_text(j->pool, fleet_provider(f, fleet_run(f, g->run)->provider)),
        pool_text(j->pool, string_text(&f->machines, fleet_run(f, g->run)->machine)),
        c->sign * g->score};
}

static int compare_scores(const void *left, const void *right)
{
    double a = ((const gpu_score *)left)->score;
    double b = ((const gpu_score *)right)->score;
    return isnan(a) || isnan(b) ? ORDER(isnan(a), isnan(b)) : ORDER(a, b);
}

static void list_misses(const judge *j, const clause *c, evidence *e, buffer *list)
{
    if (e->gpus.size > 0) {
        qsort(e->gpus.data, BUFFER_COUNT(e->gpus, gpu_score), sizeof(gpu_score), compare_scores);
    }
    FOR_EACH (const gpu_score, g, LIST_HEAD_OF(e->gpus, gpu_score, GPUS_LISTED_MAX)) {
        if (g->score < c->sign * c->limit) {
            gpu_verdict miss = describe_gpu(j, c, g);
            LIST_ADD(*list, miss);
        }
    }
}

static void judge_fleet(const judge *j, const clause *c, evidence *e, clause_verdict *into)
{
    double risk = 1 - j->contract->confidence_percent / 100;
    tally t = {e->unit_count + e->doubtful_units,
               .doubtful = e->doubtful_units,
               .allowed = (c->sign > 0 ? c->percentile : 100 - c->percentile) / 100,
               .pass_risk = risk,
               .fail_risk = risk / (double)j->contract->clause_count,
               .least_units = j->contract->allocations,
               .tail = j->contract->sequential ? sequential_at_most : binomial_at_most};
    while (t.misses < e->unit_count && e->units[t.misses] < c->sign * c->limit) {
        t.misses++;
    }
    into->outcome = passes_with(&t, 0) ? PASS : fails_with(&t, 0) ? FAIL : UNDECIDED;
    size_t rank = rare_counts(t.tail, t.units, t.allowed, risk);
    into->proven = rank > t.doubtful ? c->sign * e->units[rank - 1 - t.doubtful] : NAN;
    into->estimate = c->sign * quantile_of(e->units, e->unit_count, t.allowed);
    into->allocations = t.units;
    into->gpus = BUFFER_COUNT(e->gpus, gpu_score);
    into->misses = t.misses;
    into->doubtful = t.doubtful;
    into->more_to_pass = fewest_more(&t, passes_with);
    into->more_to_fail = fewest_more(&t, fails_with);
    list_misses(j, c, e, &into->listed);
    if (into->outcome == FAIL) {
        cluster_note_misses(&j->evaluation, c, e);
    }
}

static void judge_every_host(const judge *j, const clause *c, evidence *e, clause_verdict *into)
{
    into->outcome = cluster_judge_clause(&j->evaluation, c, e, into);
    if (c->scope != SCOPE_SPREAD && !j->fleet->candidate) {
        list_misses(j, c, e, &into->listed);
    }
}

/* The share of the fleet's other GPUs that it beats, with ties as halves. */
static double standing(const evidence *e, const gpu_score *w, size_t *others)
{
    double beaten = 0;
    FOR_EACH (const gpu_score, other, e->gpus) {
        if (other->gpu != w->gpu && !isnan(other->score)) {
            beaten += (ORDER(w->score, other->score) + 1) / 2.0;
            ++*others;
        }
    }
    return *others > 0 && !isnan(w->score) ? beaten / (double)*others : NAN;
}

static void judge_machine(const judge *j, const clause *c, evidence *e, clause_verdict *into)
{
    into->outcome = e->candidate.size > 0 ? PASS : UNDECIDED;
    FOR_EACH (const gpu_score, g, e->candidate) {
        gpu_verdict one = describe_gpu(j, c, g);
        one.outcome = isnan(g->score) ? UNDECIDED : g->score < c->sign * c->limit ? FAIL : PASS;
        one.percentile = 100 * standing(e, g, &one.fleet_gpus);
        LIST_ADD(into->listed, one);
        into->outcome = MAX(into->outcome, one.outcome);
    }
    cluster_note_misses(&j->evaluation, c, e);
    if (c->scope == SCOPE_EVERY_GPU) {
        outcome of_hosts = cluster_judge_clause(&j->evaluation, c, e, into);
        into->outcome = MAX(into->outcome, of_hosts);
    }
}

/* Half of a good fleet is below its P50, so one machine answers only to a metric's loosest limit.
 */
static bool has_looser(const contract *c, const clause *one)
{
    for (const clause *other = c->clauses; other < c->clauses + c->clause_count; other++) {
        if (one->scope == SCOPE_PERCENTILE && other->scope != SCOPE_SPREAD &&
            strcasecmp(other->metric, one->metric) == 0 && other->sign == one->sign &&
            other->sign * other->limit < one->sign * one->limit) {
            return true;
        }
    }
    return false;
}

static void add_reason(const judge *j, const char *sentence)
{
    FOR_EACH (const char *, known, j->verdict->reasons) {
        if (strcmp(*known, sentence) == 0) {
            return;
        }
    }
    LIST_ADD(j->verdict->reasons, sentence);
}

static bool has_doubt(const buffer *gpus)
{
    FOR_EACH (const gpu_score, g, *gpus) {
        if (isnan(g->score)) {
            return true;
        }
    }
    return false;
}

/* A few of their GPUs and providers, beside which a misspelt one in the contract shows. */
static const char *what_records_have(const fleet *f, pool *memory)
{
    string_table hardware = {0};
    FOR_EACH (const setup, s, f->setups) {
        string_add(&hardware, slice_of(fleet_label(f, s->hardware)));
    }
    buffer text = {0};
    const string_table *lists[] = {&hardware, &f->providers};
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        for (string_id w = 1; w <= MIN(lists[i]->count, NAMES_LISTED_MAX + 1); w++) {
            buffer_printf(&text, "%s%.100s",
                          w > 1 ? ", "
                          : i   ? " from "
                                : "",
                          w > NAMES_LISTED_MAX ? "and more" : string_text(lists[i], w));
        }
    }
    const char *sentence =
        pool_printf(memory, "The records are of %s.", text.size ? buffer_text(&text) : "nothing");
    string_free(&hardware);
    buffer_free(&text);
    return sentence;
}

static void explain_gaps(const judge *j, const clause *c, const evidence *e)
{
    if (!e->setup) {
        add_reason(j,
                   pool_printf(j->pool,
                               "No record has %s under the contract's hardware, settings and age.",
                               c->metric));
        add_reason(j, what_records_have(j->fleet, j->pool));
    } else if (c->of_cost && e->offers.size == 0) {
        add_reason(j, NO_PRICE);
    } else if (has_doubt(j->fleet->candidate ? &e->candidate : &e->gpus)) {
        add_reason(j, "A GPU in doubt has only flagged or outdated runs, or no price "
                      "from the contract's provider. It counts against a pass.");
    }
}

static tw_status judge_clause(judge *j, const clause *c, tw_error *error)
{
    const fleet *f = j->fleet;
    evidence e;
    tw_status status = evidence_gather(&j->evaluation, c, &e, error);
    if (status == TW_OK) {
        clause_verdict one = {c,
                              pool_text(j->pool, c->of_cost ? "usd_per_million_tokens" : c->metric),
                              pool_text(j->pool, fleet_label(f, e.setup ? e.setup->hardware : 0)),
                              pool_text(j->pool, fleet_label(f, e.setup ? e.setup->workload : 0))};
        if (f->candidate && c->scope != SCOPE_SPREAD) {
            judge_machine(j, c, &e, &one);
        } else {
            (c->scope == SCOPE_PERCENTILE ? judge_fleet : judge_every_host)(j, c, &e, &one);
        }
        j->verdict->samples |= c->scope == SCOPE_PERCENTILE;
        one.listed = pool_keep(j->pool, one.listed);
        LIST_ADD(j->verdict->clauses, one);
        j->verdict->outcome = MAX(j->verdict->outcome, one.outcome);
        explain_gaps(j, c, &e);
    }
    evidence_free(&e);
    return status;
}

static outcome check_retests(judge *j)
{
    evaluation *v = &j->evaluation;
    evaluation_find_new_gpus(v);
    const char *uuid = NULL;
    json_t *reason = NULL;
    json_object_foreach (v->retests, uuid, reason) {
        retest one = {pool_text(j->pool, uuid), pool_text(j->pool, json_string_value(reason))};
        LIST_ADD(j->verdict->retests, one);
    }
    if (v->expired > 0) {
        add_reason(j, pool_printf(j->pool, "Left out as undated or over %g days old: %s.",
                                  j->contract->max_age_days, counted(v->expired, "record").text));
    }
    return json_object_size(v->retests) > 0 ? UNDECIDED : PASS;
}

/* By the largest zone of the offers in scope, on their latest date. */
static outcome check_capacity(judge *j)
{
    const contract *c = j->contract;
    const fleet *f = j->fleet;
    if (f->candidate || c->capacity == 0 || j->verdict->clauses.size == 0) {
        return PASS;
    }
    const char *hardware = BUFFER_ITEMS(j->verdict->clauses, clause_verdict)->gpu;
    double largest = NAN;
    int64_t latest_s = NO_TIME;
    FOR_EACH (const offer, o, f->sheet) {
        if (contract_covers_offer(c, f, o) && hardware_is(hardware, fleet_label(f, o->gpu)) &&
            o->date_s >= latest_s) {
            largest = fmax(o->date_s > latest_s ? NAN : largest, o->capacity);
            latest_s = o->date_s;
        }
    }
    if (isnan(largest)) {
        add_reason(j, "No price sheet gives the capacity in one zone.");
        return UNDECIDED;
    }
    if (largest < c->capacity) {
        add_reason(j, pool_printf(j->pool, "One zone has %.0f GPUs, where the contract needs %.0f.",
                                  largest, c->capacity));
        return FAIL;
    }
    return PASS;
}

/* A machine that is not what the contract names goes back, however fast it is. */
static outcome check_hardware(judge *j)
{
    const fleet *f = j->fleet;
    const char *wanted = j->contract->gpu;
    outcome o = PASS;
    for (size_t i = 0; i < BUFFER_COUNT(f->runs, run) && fleet_run(f, i)->candidate; i++) {
        const setup *s = fleet_setup(f, fleet_run(f, i)->setup);
        const char *hardware = fleet_label(f, s->hardware);
        if (wanted && s->gpus > 0 &&
            !(fleet_run(f, i)->imported && has_words(hardware, UNKNOWN_GPU)) &&
            !hardware_is(hardware, wanted)) {
            add_reason(j, pool_printf(j->pool, "The machine has %s, where the contract names %s.",
                                      hardware, wanted));
            o = FAIL;
        }
    }
    return o;
}

/* A sample may have a few bad hosts and pass. A cluster or a machine may have none. */
static outcome check_hosts(judge *j)
{
    if (!j->verdict->of_machine && !j->verdict->of_cluster) {
        return PASS;
    }
    outcome o = cluster_judge_hosts(&j->evaluation);
    size_t hosts = BUFFER_COUNT(j->verdict->hosts.hosts, host);
    if (!j->verdict->of_machine && (double)hosts < j->contract->hosts) {
        add_reason(j, pool_printf(j->pool, "There are results of %s, where the contract names %g.",
                                  counted(hosts, "host").text, j->contract->hosts));
        o = MAX(o, UNDECIDED);
    }
    if (j->fleet->unread > 0) {
        add_reason(j, "Some of the input could not be read, and may have held a bad result. The "
                      "warnings name each file and line.");
        o = MAX(o, UNDECIDED);
    }
    return o;
}

/* What a contract asks besides its clauses. Each adds its own reasons. */
static outcome (*const checks[])(judge *) = {check_retests, check_capacity, check_hardware,
                                             check_hosts};

static tw_status judge_all(judge *j, tw_error *error)
{
    const contract *c = j->contract;
    verdict *v = j->verdict;
    TRY(contract_check(c, j->fleet, error));
    TRY(evaluation_open(&j->evaluation, error));
    TRY(evaluation_open_hosts(&j->evaluation, &v->hosts, j->pool, error));
    for (const clause *one = c->clauses; one < c->clauses + c->clause_count; one++) {
        if (!v->of_machine || !has_looser(c, one)) {
            TRY(judge_clause(j, one, error));
        }
    }
    for (size_t i = 0; i < COUNT_OF(checks); i++) {
        outcome o = checks[i](j);
        v->outcome = MAX(v->outcome, o);
    }
    if (!v->of_machine && v->samples && v->outcome == UNDECIDED) {
        /* The most that any clause needs for a pass, and the least that any needs for a fail. */
        v->more_to_fail = SIZE_MAX;
        FOR_EACH (const clause_verdict, one, v->clauses) {
            v->more_to_pass = MAX(v->more_to_pass, one->more_to_pass);
            if (one->clause->scope == SCOPE_PERCENTILE) {
                v->more_to_fail = MIN(v->more_to_fail, one->more_to_fail);
            }
        }
    }
    return TW_OK;
}

tw_status contract_judge(const contract *c, const fleet *f, int64_t now_s, verdict *result,
                         tw_error *error)
{
    *result = (verdict){f->candidate, c->confidence_percent / 100,
                        .of_cluster = contract_is_for_cluster(c), .sequential = c->sequential};
    judge j = {{c, f, now_s}, c, f, result, &result->pool};
    tw_status status = judge_all(&j, error);
    evaluation_free(&j.evaluation);
    hosts_close(&result->hosts);
    result->reasons = pool_keep(j.pool, result->reasons);
    result->clauses = pool_keep(j.pool, result->clauses);
    result->retests = pool_keep(j.pool, result->retests);
    return status == TW_OK && j.pool->failed ? fail_memory(error) : status;
}
