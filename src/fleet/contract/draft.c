/* A first contract, from what the fleet has shown. Its limits come from the same evidence that
 * `accept` would weigh. */
#include "fleet/contract/draft.h"

#include "fleet/contract/evidence.h"
#include "fleet/phrase.h"
#include "fleet/stats/statistics.h"
#include "record/record.h"

#define TAIL 0.05
#define MARGIN 0.02
#define LATENCY_MARGIN 0.1

typedef struct draft {
    FILE *out;
    evaluation evaluation;
    contract contract;
    const setup *chosen[RUN_KINDS]; /* for each kind */
    char gpus[RUN_KINDS][16];
    size_t count;
} draft;

static size_t weight_of(const fleet *f, const setup *s)
{
    size_t most = 0;
    FOR_EACH (const uint32_t, index, s->series) {
        most = MAX(most, fleet_series(f, *index)->points.size);
    }
    return most;
}

/* The setup with the most runs; NULL for `kind` or `gpu` takes any. */
static const setup *most_measured(const fleet *f, const char *kind, const char *gpu)
{
    const setup *best = NULL;
    FOR_EACH (const setup, s, f->setups) {
        if ((!kind || setup_is(f, s, kind)) &&
            (!gpu || slice_ends_with(slice_of(fleet_label(f, s->hardware)), slice_of(gpu))) &&
            weight_of(f, s) > (best ? weight_of(f, best) : 0)) {
            best = s;
        }
    }
    return best;
}

static void write_key(FILE *out, const char *name, const char *value)
{
    json_t *texts = json_pack("[oo]", record_text(name), record_text(value));
    const char *shown = json_string_value(json_array_get(texts, 1));
    if (shown && name[0]) {
        const char *quote = !strpbrk(shown, "#;'\"") ? "" : strchr(shown, '"') ? "'" : "\"";
        fprintf(out, "%s = %s%s%s\n", json_string_value(json_array_get(texts, 0)), quote, shown,
                quote);
    }
    json_decref(texts);
}

static void require(draft *d, const char *kind, const char *name, const char *value)
{
    contract *c = &d->contract;
    for (const required_setting *s = c->settings; s < c->settings + c->setting_count; s++) {
        if (s->kind == kind && strcmp(s->name, name) == 0) {
            return;
        }
    }
    if (c->setting_count < CONTRACT_SETTINGS_MAX) {
        c->settings[c->setting_count++] = (required_setting){kind, name, value};
        write_key(d->out, name, value);
    }
}

/* A setting that only other setups have is "none", which keeps them out. */
static void write_settings(draft *d, const setup *chosen)
{
    const fleet *f = d->evaluation.fleet;
    const char *kind = fleet_label(f, chosen->kind);
    fprintf(d->out, "\n# Only records with these settings count.\n[%s]\n", kind);
    if (has_words(run_kind_find(slice_of(kind))->settings, "gpus")) {
        snprintf(d->gpus[d->count - 1], sizeof d->gpus[0], "%u", chosen->gpus);
        require(d, kind, "gpus", d->gpus[d->count - 1]);
    }
    FOR_EACH (const setup, s, f->setups) {
        const char *name = NULL;
        json_t *value = NULL;
        json_object_foreach (s->settings, name, value) {
            const char *own = setup_setting(chosen, name);
            if (s->kind == chosen->kind) {
                require(d, kind, name, own ? own : "none");
            }
        }
    }
}

/* The bound that the allocations prove, or their worst if they are too few; then a margin. */
static tw_status write_limit(draft *d, clause c, tw_error *error)
{
    evidence e;
    c.limit = c.sign * INFINITY; /* so that doubt leaves out only a unit with no figure at all */
    tw_status status = evidence_gather(&d->evaluation, &c, &e, error);
    size_t at = MAX(1, binomial_rare_counts(e.unit_count, TAIL, 1 - CONFIDENCE)) - 1;
    while (at < e.unit_count && !isfinite(e.units[at])) {
        at++;
    }
    if (status == TW_OK && at < e.unit_count) {
        double margin = strstr(c.metric, "_ms_p") ? LATENCY_MARGIN : MARGIN;
        double score = e.units[at] - margin * fabs(e.units[at]);
        double unit = score == 0 ? 1 : pow(10, floor(log10(fabs(score))) - 2);
        char key[FLEET_NAME_MAX_BYTES + 8];
        char value[128];
        snprintf(key, sizeof key, "%s.p%d", c.of_cost ? "usd_per_million_tokens" : c.metric,
                 c.sign > 0 ? 5 : 95);
        snprintf(value, sizeof value, "%.6g", c.sign * floor(score / unit) * unit + 0.0);
        fprintf(d->out, "# %s, with a median of %s.\n", counted(e.unit_count, "allocation").text,
                figure(c.sign * quantile_of(e.units, e.unit_count, 0.5)).text);
        write_key(d->out, key, value);
    }
    evidence_free(&e);
    return status;
}

static bool deserves_limit(const fleet *f, const setup *s, const char *metric)
{
    const known_metric *known = metric_find(metric);
    if (f->options.metrics.count > 0 || setup_is(f, s, "table")) {
        return true;
    }
    return known ? known->drafted : run_kind_find(slice_of(fleet_label(f, s->kind)))->own_metrics;
}

static tw_status write_limits(draft *d, double sign, tw_error *error)
{
    const fleet *f = d->evaluation.fleet;
    for (size_t i = 0; i < d->count; i++) {
        FOR_EACH (const uint32_t, index, d->chosen[i]->series) {
            const series *s = fleet_series(f, *index);
            const char *metric = fleet_label(f, s->metric);
            if (series_sign(s) == sign && deserves_limit(f, d->chosen[i], metric)) {
                TRY(write_limit(d, (clause){metric, .sign = sign}, error));
            }
        }
    }
    return TW_OK;
}

/* Where one provider has several offers, the draft takes the terms of the cheapest. */
static tw_status write_cost(draft *d, tw_error *error)
{
    const fleet *f = d->evaluation.fleet;
    const series *s = NULL;
    for (size_t i = 0; !s && i < d->count; i++) {
        s = setup_series(f, d->chosen[i], METRIC_GOODPUT);
    }
    buffer offers = s ? offers_find(f, s) : (buffer){0};
    tw_status status = offers.failed ? fail_memory(error) : TW_OK;
    const offer *cheapest = NULL;
    FOR_EACH (const offer, o, offers) {
        FOR_EACH (const offer, other, offers) {
            if (o != other && o->provider == other->provider && o->terms &&
                (!cheapest || offer_hourly(o) < offer_hourly(cheapest))) {
                cheapest = o;
            }
        }
    }
    if (status == TW_OK && offers.size > 0) {
        d->contract.terms = cheapest ? fleet_label(f, cheapest->terms) : NULL;
        fputs("\n# Dollars for a million tokens that met the SLO.\n[cost]\n", d->out);
        write_key(d->out, "terms", d->contract.terms);
        status = write_limit(d, (clause){METRIC_GOODPUT, .sign = -1, .of_cost = true}, error);
    }
    buffer_free(&offers);
    return status;
}

static tw_status write_draft(draft *d, tw_error *error)
{
    const fleet *f = d->evaluation.fleet;
    fputs("# A draft by `tensorwell fleet`. Each limit is what the records showed, less a margin.\n"
          "# Change them to what you need, then judge new allocations with `tensorwell accept`.\n"
          "\n[hardware]\n",
          d->out);
    write_key(d->out, "gpu", d->contract.gpu);
    write_key(d->out, "provider",
              f->providers.count == 1 && fleet_run(f, 0)->provider ? fleet_provider(f, 1)
                                                                   : f->options.only_provider);
    for (size_t i = 0; i < RUN_KINDS; i++) {
        const setup *s = most_measured(f, run_kinds[i].name, d->contract.gpu);
        if (s) {
            d->chosen[d->count++] = s;
            write_settings(d, s);
        }
    }
    fputs("\n# At 95%, P10 takes 29 allocations with no miss, P5 takes 59, and P1 takes 299.\n"
          "[evidence]\nallocations = 59\nconfidence_percent = 95\n"
          "# Set this if you will ask again after each rental. It takes a few more allocations.\n# "
          "sequential = yes\n"
          "\n# Percentiles are over allocations, each as good as its worst GPU.\n[floors]\n",
          d->out);
    TRY(evaluation_open(&d->evaluation, error));
    TRY(write_limits(d, 1, error));
    fputs("\n# Ceilings, for what is better when lower.\n[slo]\n", d->out);
    TRY(write_limits(d, -1, error));
    TRY(write_cost(d, error));
    fputs("\n# When a GPU's earlier runs no longer stand for it.\n[retest]\nnew_uuid = yes\n"
          "new_host = yes\nnew_driver = yes\n# max_age_days = 90\n# drop_percent = 5\n",
          d->out);
    return TW_OK;
}

tw_status contract_draft(FILE *out, const fleet *f, tw_error *error)
{
    const setup *first = most_measured(f, "mark", NULL);
    first = first ? first : most_measured(f, NULL, NULL);
    if (!first) {
        return fail(error, TW_NOT_FOUND, "there is no measurement to draft from");
    }
    draft d = {out, {&d.contract, f}, {"the draft", fleet_label(f, first->hardware)}};
    tw_status status = write_draft(&d, error);
    evaluation_free(&d.evaluation);
    return status;
}
