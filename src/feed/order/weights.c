#include "feed/order/weights.h"

#include "base/crc32c.h"
#include "base/options.h"
#include "feed/order/schedule.h"

#include <math.h>
#include <stdlib.h>

static tw_status add_source(weights *w, const tw_mix_source *given, uint64_t seed, tw_error *error)
{
    tw_mix_source m;
    TRY(options_read(&m, given, error));
    if (!m.name || !m.source) {
        return fail(error, TW_INVALID, "each source of a mix needs a name and a scanned dataset");
    }
    if (weights_find(w, m.name) < w->count) {
        return fail(error, TW_INVALID, "the mix has two sources named \"%s\"", m.name);
    }
    if (!isfinite(m.weight) || m.weight < 0) {
        return fail(error, TW_INVALID, "the weight of \"%s\" is %g; expected a number, 0 or more",
                    m.name, m.weight);
    }
    char *name = strdup(m.name);
    w->sources[w->count++] =
        (weighted_source){name, m.source, m.weight, seed + mix64(crc32c(m.name, strlen(m.name)))};
    return name ? TW_OK : fail_memory(error);
}

tw_status weights_read(weights *w, const tw_loader_options *options, tw_error *error)
{
    tw_mix_source only = {sizeof only, "", options->source, 1};
    const tw_mix_source *const *given =
        options->mix ? options->mix : (const tw_mix_source *const[]){&only, NULL};
    size_t count = 0;
    while (given[count]) {
        count++;
    }
    if (count == 0 || count > MIX_SOURCES_MAX) {
        return fail(error, TW_INVALID, "the mix has %zu sources; expected 1 to %d", count,
                    MIX_SOURCES_MAX);
    }
    *w = (weights){calloc(count, sizeof *w->sources), .is_mix = options->mix};
    if (!w->sources) {
        return fail_memory(error);
    }
    double sum = 0;
    for (size_t i = 0; i < count; i++) {
        TRY(add_source(w, given[i], options->seed, error));
        sum += w->sources[i].share;
    }
    if (sum == 0 || !isfinite(sum)) {
        return fail(error, TW_INVALID, "the mix's weights add up to %g", sum);
    }
    for (size_t i = 0; i < count; i++) {
        w->sources[i].share /= sum;
    }
    return TW_OK;
}

void weights_free(weights *w)
{
    for (size_t i = 0; i < w->count; i++) {
        free(w->sources[i].name);
    }
    free(w->sources);
}

size_t weights_find(const weights *w, const char *name)
{
    size_t i = 0;
    while (i < w->count && strcmp(w->sources[i].name, name) != 0) {
        i++;
    }
    return i;
}

tw_status weights_find_saved(const weights *w, const char *name, size_t *source, tw_error *error)
{
    size_t i = *source = weights_find(w, name);
    if (i == w->count && (!name[0] || !w->is_mix)) {
        return fail(error, TW_INVALID, "the state is %s a mix, but the loader %s",
                    name[0] ? "of" : "not of", name[0] ? "has one source" : "has one");
    }
    if (i == w->count) {
        return fail(error, TW_INVALID,
                    "the state has the source \"%s\", and the mix does not; to stop reading it, "
                    "keep it with a weight of 0",
                    name);
    }
    return TW_OK;
}

double weights_period(const weights *w, size_t source, double turn_size)
{
    double share = w->sources[source].share;
    return share > 0 ? fmin(fmax(turn_size / share, PERIOD_MIN), PERIOD_MAX) : 0;
}

tw_status weights_blame(const weights *w, size_t source, tw_status status, tw_error *error)
{
    if (status != TW_OK && status != TW_TIMEOUT && w->is_mix) {
        error_prefix(error, "the source \"%s\"", w->sources[source].name);
    }
    return status;
}
