#include "fleet/contract/cluster.h"

#include "fleet/phrase.h"

/* One host's scores in one clause. */
typedef struct host_scores {
    size_t gpus;
    bool measured, missed, doubted;
    size_t count; /* of the finite ones, of which the next three are */
    double sum, best;
    const gpu_score *worst;
} host_scores;

static buffer scores_of(const evaluation *v, const evidence *e)
{
    return v->fleet->candidate ? e->candidate : e->gpus;
}

static void note_miss(const evaluation *v, const clause *c, const gpu_score *g)
{
    const run *r = fleet_run(v->fleet, g->run);
    host *h = hosts_of_run(v->hosts, g->run);
    const char *subject = hosts_subject(v->hosts, r);
    if (!h || (isinf(g->score) && h->faulty)) {
        return; /* its health has said why */
    }
    if (c->of_cost) {
        /* The figures would show the buyer's other costs to the provider. */
        hosts_note(v->hosts, h, HOST_REPLACE, "%s delivers too few good tokens for its price.",
                   subject);
    } else if (isinf(g->score)) {
        hosts_note(v->hosts, h, HOST_REPLACE, "%s failed its latest test.", subject);
    } else {
        bool blamed = !(r->partner_figure < c->limit);
        hosts_note(v->hosts, h, blamed ? HOST_REPLACE : HOST_RETEST,
                   "%s reaches %s in %s, where the contract %s %g.%s", subject,
                   figure(c->sign * g->score).text, metric_in_words(c->metric),
                   c->sign > 0 ? "needs" : "allows", c->limit,
                   blamed
                       ? ""
                       : " Its partner or the link may be at fault, so test it with another host.");
    }
}

void cluster_note_misses(const evaluation *v, const clause *c, const evidence *e)
{
    buffer scores = scores_of(v, e);
    FOR_EACH (const gpu_score, g, scores) {
        if (g->score < c->sign * c->limit) {
            note_miss(v, c, g);
        }
    }
}

static void add_score(const evaluation *v, const clause *c, const evidence *e, const gpu_score *g,
                      host_scores *s)
{
    s->measured = true;
    s->gpus += e->setup->gpus;
    if (isnan(g->score)) {
        host *h = hosts_of_run(v->hosts, g->run);
        s->doubted = true;
        if (!(fleet_run(v->fleet, g->run)->health & HEALTH_BIT(HEALTH_INCOMPLETE))) {
            hosts_note(v->hosts, h, HOST_RETEST,
                       "%s has only runs that were flagged, cut short or outdated%s.",
                       hosts_subject(v->hosts, fleet_run(v->fleet, g->run)),
                       c->of_cost ? ", or no price" : "");
        }
        return;
    }
    if (isinf(g->score) || (c->scope != SCOPE_SPREAD && g->score < c->sign * c->limit)) {
        s->missed = true;
        note_miss(v, c, g);
    }
    if (isfinite(g->score)) {
        s->best = s->count++ > 0 ? fmax(s->best, g->score) : g->score;
        s->worst = !s->worst || g->score < s->worst->score ? g : s->worst;
        s->sum += g->score;
    }
}

/* Returns the host's figure, times a sign so that more is better; or NAN. */
static double judge_host(const evaluation *v, const clause *c, const evidence *e, host *h,
                         host_scores *s)
{
    if (!s->measured || (e->setup->gpus > 0 && s->gpus < h->gpus)) {
        s->doubted = true;
        hosts_note(v->hosts, h, HOST_RETEST, "%s is not measured%s.", c->metric,
                   s->measured ? " on every GPU" : "");
    }
    if (!s->worst || c->scope != SCOPE_SPREAD) {
        return s->worst ? s->worst->score : NAN;
    }
    double spread = s->best == s->worst->score
                        ? 0
                        : (s->best - s->worst->score) / fabs(s->sum / (double)s->count);
    if (100 * spread > c->limit) {
        s->missed = true;
        hosts_note(v->hosts, h, HOST_REPLACE,
                   "Its GPUs differ by %s in %s, where the contract allows %g%%. The worst is %s.",
                   percent(spread).text, metric_in_words(c->metric), c->limit,
                   hosts_subject(v->hosts, fleet_run(v->fleet, s->worst->run)));
    }
    return -100 * spread;
}

outcome cluster_judge_clause(const evaluation *v, const clause *c, const evidence *e,
                             clause_verdict *into)
{
    host *hosts = BUFFER_ITEMS(v->hosts->hosts, host);
    size_t count = BUFFER_COUNT(v->hosts->hosts, host);
    host_scores *all = calloc(count + 1, sizeof *all);
    if (!all) {
        v->hosts->pool->failed = true;
        return UNDECIDED;
    }
    buffer scores = scores_of(v, e);
    FOR_EACH (const gpu_score, g, scores) {
        if (hosts_of_run(v->hosts, g->run)) {
            add_score(v, c, e, g, &all[hosts_of_run(v->hosts, g->run) - hosts]);
        }
    }
    double worst = NAN;
    for (size_t i = 0; i < count; i++) {
        worst = fmin(worst, judge_host(v, c, e, &hosts[i], &all[i]));
        into->misses += all[i].missed;
        into->doubtful += all[i].doubted && !all[i].missed;
    }
    free(all);
    into->allocations = count;
    into->gpus = BUFFER_COUNT(scores, gpu_score);
    into->estimate = (c->scope == SCOPE_SPREAD ? -1 : c->sign) * worst;
    into->proven = into->doubtful == 0 ? into->estimate : NAN;
    return into->misses > 0 ? FAIL : into->doubtful > 0 || count == 0 ? UNDECIDED : PASS;
}

static outcome judge_count(const evaluation *v, host *h)
{
    double wanted = v->contract->gpus_per_host;
    if (wanted == 0 || (double)h->gpus == wanted) {
        return PASS;
    }
    if (h->gpus == 0) {
        hosts_note(v->hosts, h, HOST_RETEST, "No test has counted its GPUs.");
        return UNDECIDED;
    }
    /* A line that could not be read may have held the missing GPU. */
    bool lacking = (double)h->gpus < wanted;
    bool sure = lacking && v->fleet->unread == 0;
    hosts_note(
        v->hosts, h, sure ? HOST_REPLACE : HOST_RETEST, "It has %s, where the contract names %g.%s",
        counted(h->gpus, "GPU").text, wanted,
        lacking ? ""
                : " Two hosts may share its name, or some records are of GPUs that were replaced.");
    return sure ? FAIL : UNDECIDED;
}

outcome cluster_judge_hosts(const evaluation *v)
{
    const fleet *f = v->fleet;
    const char *wanted = v->contract->gpu;
    outcome o = PASS;
    for (size_t i = 0; wanted && i < BUFFER_COUNT(f->runs, run); i++) {
        const setup *s = fleet_setup(f, fleet_run(f, i)->setup);
        const char *hardware = fleet_label(f, s->hardware);
        host *h = hosts_of_run(v->hosts, i);
        if (h && s->gpus > 0 && !has_words(hardware, UNKNOWN_GPU) &&
            !hardware_is(hardware, wanted)) {
            hosts_note(v->hosts, h, HOST_REPLACE, "It has %s, where the contract names %s.",
                       hardware, wanted);
            o = FAIL;
        }
    }
    FOR_EACH (host, h, v->hosts->hosts) {
        outcome of_count = judge_count(v, h);
        o = MAX(o, MAX(of_count, h->faulty ? FAIL : h->action == HOST_RETEST ? UNDECIDED : PASS));
    }
    return v->hosts->hosts.size > 0 ? o : UNDECIDED;
}
