#include "fleet/input/runs.h"

#include "base/text.h"
#include "fleet/warnings.h"
#include "record/cell.h"

#include <math.h>
#include <time.h>

bool runs_seen_before(fleet *f, uint64_t digest)
{
    char digits[2 * sizeof digest];
    hex_encode(&digest, sizeof digest, digits);
    string_id count = f->identities.count;
    string_id found = string_add(&f->identities, (slice){digits, sizeof digits});
    return found > 0 && found <= count;
}

void hardware_add_name(buffer *name, const char *model, const char *form_factor, const char *mig)
{
    buffer_add(name, model[0] ? trim_spaces(slice_of(model)) : slice_of(UNKNOWN_GPU));
    if (!has_words(model, form_factor)) {
        buffer_printf(name, " %s", form_factor);
    }
    if (!has_words(model, mig)) {
        buffer_printf(name, " MIG %s", mig);
    }
}

bool runs_include(const fleet *f, run_input *e)
{
    const fleet_options *o = &f->options;
    if (e->provider.size == 0 && o->assumed_provider) {
        e->provider = slice_of(o->assumed_provider);
    }
    return (!o->only_provider || text_matches(e->provider, o->only_provider)) &&
           (!o->only_gpu || hardware_is(e->hardware.data, o->only_gpu));
}

static tw_status find_setup(fleet *f, const run_input *e, uint32_t *index, tw_error *error)
{
    buffer *key = &f->scratch;
    buffer_clear(key);
    buffer_printf(key, "%.*s\n%.*s\n", SLICE_ARG(e->kind), SLICE_ARG(e->hardware));
    size_t workload = key->size;
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach (e->settings, name, value) {
        buffer_add_text(key, key->size > workload ? ", " : "");
        buffer_add_text(key, name);
        buffer_add_byte(key, '=');
        buffer_add_text(key, json_string_value(value));
    }
    if (key->size > FLEET_NAME_MAX_BYTES) {
        return fail(error, TW_INVALID, "the GPU's name and the settings are over %d bytes",
                    FLEET_NAME_MAX_BYTES);
    }
    string_id found = key->failed ? 0 : string_add(&f->setup_keys, buffer_slice(key));
    if (!found) {
        return fail_memory(error);
    }
    *index = found - 1;
    if (*index < BUFFER_COUNT(f->setups, setup)) {
        return TW_OK;
    }
    if (found > FLEET_SERIES_MAX) {
        return fail(error, TW_INVALID, "over %d different GPU models and settings",
                    FLEET_SERIES_MAX);
    }
    setup *s = BUFFER_PUSH(&f->setups, setup);
    if (!s) {
        return fail_memory(error);
    }
    *s = (setup){string_add(&f->labels, e->kind), string_add(&f->labels, e->hardware),
                 string_add(&f->labels, slice_from(buffer_slice(key), workload)),
                 json_copy(e->settings), e->gpus};
    return TW_OK;
}

/* A GPU counts once, under the provider of its latest run that names one. */
static void update_owner(fleet *f, const run *r)
{
    if (r->gpu > BUFFER_COUNT(f->owners, gpu_owner)) {
        buffer_append(&f->owners, &(gpu_owner){r->time_s, r->provider, r->machine},
                      sizeof(gpu_owner));
        return;
    }
    gpu_owner *h = &BUFFER_ITEMS(f->owners, gpu_owner)[r->gpu - 1];
    const char *before = fleet_provider(f, h->provider);
    const char *now = fleet_provider(f, r->provider);
    if (h->provider && r->provider && h->provider != r->provider && !h->moved) {
        h->moved = true;
        fleet_warn(f, "two_providers", "GPUs under two providers, counted once under the later",
                   "%s under %s and %s at %s, line %llu", fleet_gpu(f, r->gpu), before, now,
                   f->source, (unsigned long long)f->line);
    }
    h->machine = r->time_s >= h->time_s ? r->machine : h->machine;
    bool later = r->time_s != h->time_s ? r->time_s > h->time_s : strcmp(now, before) > 0;
    if (r->provider && (!h->provider || later)) {
        h->provider = r->provider;
        h->time_s = r->time_s;
    }
}

/* Two providers may each have a "node-1". */
static string_id add_place(fleet *f, string_id provider, slice name)
{
    buffer_set(&f->scratch, name);
    buffer_add_byte(&f->scratch, '\n');
    buffer_add_number(&f->scratch, provider);
    return name.size > 0 ? string_add(&f->places, buffer_slice(&f->scratch)) : 0;
}

static uint16_t month_of(int64_t time_s)
{
    struct tm date;
    if (time_s == NO_TIME || !gmtime_r(&(time_t){time_s}, &date)) {
        return 0;
    }
    return (uint16_t)(MAX(0, (date.tm_year - 70) * 12 + date.tm_mon) + 1);
}

static tw_status check_limits(const fleet *f, const run_input *e, tw_error *error)
{
    const slice names[] = {e->gpu,    e->provider,      e->allocation, e->host,       e->driver,
                           e->region, e->instance_type, e->price_date, e->price_terms};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (names[i].size > FLEET_NAME_MAX_BYTES) {
            return fail(error, TW_INVALID, "a name is over %d bytes long", FLEET_NAME_MAX_BYTES);
        }
    }
    if (BUFFER_COUNT(f->runs, run) >= FLEET_RUNS_MAX) {
        return fail(error, TW_INVALID, "over %d records; name fewer, or one provider's or GPU's",
                    FLEET_RUNS_MAX);
    }
    return TW_OK;
}

static slice machine_of(const run_input *e)
{
    if (e->host.size > 0 && !e->host_is_client) {
        return e->host;
    }
    return e->allocation.size > 0 ? e->allocation : e->gpu;
}

tw_status runs_add(fleet *f, const run_input *e, tw_error *error)
{
    static const health_set implied[] = {
        [RUN_FAILED] = HEALTH_BIT(HEALTH_FAILED), [RUN_WRONG] = HEALTH_BIT(HEALTH_WRONG_RESULT)};
    TRY(check_limits(f, e, error));
    string_id provider = string_add(&f->providers, e->provider);
    if (provider > FLEET_PROVIDERS_MAX) {
        return fail(error, TW_INVALID, "over %d providers; is that the right column?",
                    FLEET_PROVIDERS_MAX);
    }
    run r = {
        .time_s = e->time_s,
        .usd_per_hour = e->usd_per_hour,
        .partner_figure = e->has_partners ? (float)e->partner_figure : NAN,
        .health = e->health | implied[e->state],
        .cause = string_add(&f->labels, e->cause),
        .machine = string_add(&f->machines, machine_of(e)),
        .imported = e->imported,
        .gpu = string_add(&f->gpus, e->gpu),
        .provider = provider,
        .allocation = add_place(f, provider, e->allocation),
        .host = add_place(f, slice_is(e->kind, "table") ? provider : 0, e->host),
        .driver = string_add(&f->labels, e->driver),
        .region = string_add(&f->labels, e->region),
        .instance_type = string_add(&f->labels, e->instance_type),
        .price_date = string_add(&f->labels, e->price_date),
        .price_terms = string_add(&f->labels, e->price_terms),
        .month = month_of(e->time_s),
        .state = (uint8_t)e->state,
        .candidate = f->candidate,
    };
    if (!r.gpu) {
        return fail_memory(error);
    }
    TRY(find_setup(f, e, &r.setup, error));
    update_owner(f, &r);
    buffer_append(&f->runs, &r, sizeof r);
    bool failed = f->runs.failed || f->owners.failed || f->providers.failed || f->places.failed ||
                  f->labels.failed || f->identities.failed || f->machines.failed;
    return failed ? fail_memory(error) : TW_OK;
}

static tw_status find_series(fleet *f, uint32_t of, const char *name, series **found,
                             tw_error *error)
{
    setup *s = &BUFFER_ITEMS(f->setups, setup)[of];
    string_id metric = string_add(&f->labels, slice_of(name));
    for (size_t i = 0; i < BUFFER_COUNT(s->series, uint32_t); i++) {
        *found = &BUFFER_ITEMS(f->series, series)[BUFFER_ITEMS(s->series, uint32_t)[i]];
        if ((*found)->metric == metric) {
            return TW_OK;
        }
    }
    uint32_t index = (uint32_t)BUFFER_COUNT(f->series, series);
    if (index >= FLEET_SERIES_MAX) {
        return fail(error, TW_INVALID, "over %d groups of GPU model, settings and metric",
                    FLEET_SERIES_MAX);
    }
    buffer_append(&s->series, &index, sizeof index);
    *found = s->series.failed ? NULL : BUFFER_PUSH(&f->series, series);
    if (!*found) {
        return fail_memory(error);
    }
    bool told = f->options.less_is_better && !metric_find(name);
    **found = (series){of, metric, told ? SENSE_LESS : metric_sense_of(name)};
    return TW_OK;
}

tw_status runs_add_value(fleet *f, const char *metric, double value, tw_error *error)
{
    uint32_t index = (uint32_t)BUFFER_COUNT(f->runs, run) - 1;
    const run *r = fleet_run(f, index);
    const choices *chosen = &f->options.metrics;
    if (r->state != RUN_VALID || (chosen->count > 0 && !choices_have(chosen, metric))) {
        return TW_OK;
    }
    if (isnan(value)) {
        fleet_warn_here(f, "missing_value", "Missing values, left out");
        return TW_OK;
    }
    if (fabs(value) > FLEET_VALUE_MAX || !metric[0] || strlen(metric) > FLEET_NAME_MAX_BYTES) {
        return fail(error, TW_INVALID, "\"%.60s\" of %g is no measurement", metric, value);
    }
    if (value < 0) {
        fleet_warn_here(f, "negative_value", "Negative values, kept as measurements");
    }
    series *s = NULL;
    TRY(find_series(f, r->setup, metric, &s, error));
    buffer_append(&s->points, &(point){index, value}, sizeof(point));
    return s->points.failed ? fail_memory(error) : TW_OK;
}
