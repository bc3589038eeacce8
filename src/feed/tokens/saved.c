#include "feed/tokens/saved.h"

#include "feed/order/schedule.h"
#include "feed/state.h"

#include <inttypes.h>
#include <stdio.h>

#define VERSION 1
#define KIND "tokens"
#define WORLD_SIZE_MAX (1 << 20)

static const char *const packings[] = {"concat", "fit", "none"};

tw_status fail_damaged_state(tw_error *error)
{
    return fail(error, TW_INVALID, "the state is damaged");
}

/* ---- Writing ---- */

/* What must be the same when a state is loaded. Errors use its names. */
static json_t *make_settings(const token_plan *plan)
{
    const char *tokenizer = plan->tokens.tokenizer ? plan->tokens.tokenizer : "";
    return json_pack("{sI sb sI ss sb ss?}", "seed", (json_int_t)plan->seed, "shuffle",
                     plan->shuffles, "length", (json_int_t)plan->tokens.length, "pack",
                     packings[plan->tokens.pack], "repeat", plan->weights.is_mix && !plan->mix_ends,
                     "tokenizer", plan->has_text ? tokenizer : NULL);
}

static json_t *make_digest(uint64_t digest)
{
    return json_sprintf("%016" PRIx64, digest);
}

static bool has_digest(const json_t *saved, const char *key, uint64_t digest)
{
    json_t *ours = make_digest(digest);
    bool same = json_equal(json_object_get(saved, key), ours);
    json_decref(ours);
    return same;
}

static json_t *make_source(const supply *s, pass_shape shape)
{
    const corpus *c = &s->corpus;
    const dataset *d = corpus_dataset(c);
    return json_pack("{so ss so ss* sb sI sI}", "names", make_digest(c->digest), "source",
                     d->ops->name, "contents", make_digest(d->versions_digest), "pinned", d->pinned,
                     "blocks", s->in_windows, "window_blocks", (json_int_t)shape.window_blocks,
                     "open_chains", (json_int_t)shape.open_chains);
}

json_t *saved_make_stage(const token_plan *plan, uint32_t world_size, uint64_t row_count)
{
    json_t *periods = json_array();
    for (size_t i = 0; periods && i < plan->weights.count; i++) {
        if (json_array_append_new(
                periods, json_pack("[sf]", plan->weights.sources[i].name, plan->periods[i]))) {
            json_decref(periods);
            periods = NULL;
        }
    }
    return json_pack("{sI sI sI so}", "world_size", (json_int_t)world_size, "batch_size",
                     (json_int_t)plan->batch_size, "rows", (json_int_t)row_count, "periods",
                     periods);
}

static int add_work(json_t *begun, const begun_work *w)
{
    return w->count == 0
               ? 0
               : json_array_append_new(
                     begun, json_pack("[IIIIII]", (json_int_t)w->share, (json_int_t)w->rank,
                                      (json_int_t)w->position, (json_int_t)w->count,
                                      (json_int_t)w->next, (json_int_t)w->stride));
}

static int add_stream(json_t *streams, const char *name, const supply_start *start,
                      const supply_cursor *at)
{
    json_t *begun = json_array();
    int failed = add_work(begun, &at->begun);
    for (size_t i = at->inherited_taken; i < BUFFER_COUNT(start->inherited, begun_work); i++) {
        failed |= add_work(begun, &BUFFER_ITEMS(start->inherited, begun_work)[i]);
    }
    return failed |
           json_object_set_new(
               streams, name, json_pack("{sI so}", "taken", (json_int_t)at->taken, "begun", begun));
}

json_t *saved_make(const progress *p, const token_plan *plan)
{
    json_t *stages = json_copy(p->stages);
    json_t *sources = json_object();
    json_t *streams = json_object();
    int failed = 0;
    if (p->rows > 0 || plan->has_streams) {
        failed |= json_array_append_new(stages, saved_make_stage(plan, p->world_size, p->rows));
    }
    for (size_t i = 0; i < p->count; i++) {
        const supply *s = &plan->supplies[i];
        failed |= json_object_set_new(sources, s->name, make_source(s, p->starts[i].shape));
        if (s->ops->is_stream) {
            failed |= add_stream(streams, s->name, &p->starts[i], &p->cursors[i]);
        }
    }
    json_t *state = json_pack("{si ss sI so so so}", "version", VERSION, "kind", KIND, "epoch",
                              (json_int_t)p->epoch, "settings", make_settings(plan), "sources",
                              sources, "stages", stages);
    if (plan->has_streams) {
        failed |= json_object_update_new(state, json_pack("{sI sI sO}", "rank", (json_int_t)p->rank,
                                                          "world_size", (json_int_t)p->world_size,
                                                          "streams", streams));
    }
    json_decref(streams);
    if (failed) {
        json_decref(state);
    }
    return failed ? NULL : state;
}

/* ---- Reading ---- */

static tw_status fail_setting(const char *name, const json_t *saved, const json_t *ours,
                              tw_error *error)
{
    char texts[2][128] = {"", ""};
    json_dumpb(saved, texts[0], sizeof texts[0] - 1, JSON_ENCODE_ANY);
    json_dumpb(ours, texts[1], sizeof texts[1] - 1, JSON_ENCODE_ANY);
    return fail(error, TW_INVALID,
                "the state was saved with another %s: %s, but the loader has %s. Going on would "
                "repeat and skip tokens",
                name, texts[0], texts[1]);
}

static tw_status check_settings(const token_plan *plan, const json_t *saved, tw_error *error)
{
    json_t *settings = make_settings(plan);
    tw_status status = settings ? TW_OK : fail_memory(error);
    const char *name = NULL;
    json_t *ours = NULL;
    json_object_foreach (settings, name, ours) {
        const json_t *theirs = json_object_get(saved, name);
        if (status == TW_OK && !json_is_null(theirs) && !json_equal(theirs, ours)) {
            status = theirs ? fail_setting(name, theirs, ours, error) : fail_damaged_state(error);
        }
    }
    json_decref(settings);
    return status;
}

static tw_status check_source(const token_plan *plan, const char *name, json_t *saved,
                              supply_start *starts, tw_error *error)
{
    size_t i = 0;
    TRY(weights_find_saved(&plan->weights, name, &i, error));
    const char *storage = NULL;
    json_int_t blocks = 0;
    json_int_t chains = 0;
    if (json_unpack(saved, "{ss sI sI}", "source", &storage, "window_blocks", &blocks,
                    "open_chains", &chains) != 0 ||
        blocks < 1 || blocks > UINT32_MAX || chains < 1 || chains > UINT32_MAX) {
        return fail_damaged_state(error);
    }
    const json_t *by_blocks = json_object_get(saved, "blocks");
    if (json_is_true(by_blocks) != plan->supplies[i].in_windows) {
        return fail(error, TW_INVALID, "the state was saved with another shuffle: it was %s",
                    json_is_true(by_blocks) ? "\"blocks\"" : "not \"blocks\"");
    }
    starts[i].shape = (pass_shape){(uint32_t)blocks, (uint32_t)chains};
    /* Each kind of storage tells versions its own way, so a copy in another is judged by names. */
    const corpus *c = &plan->supplies[i].corpus;
    const dataset *d = corpus_dataset(c);
    bool same =
        has_digest(saved, "names", c->digest) &&
        (strcmp(storage, d->ops->name) != 0 || has_digest(saved, "contents", d->versions_digest));
    if (!same) {
        const char *pinned = json_string_value(json_object_get(saved, "pinned"));
        error_set(error, TW_INVALID,
                  "the dataset has changed since the state was saved: a file, the field that is "
                  "read, or the chat template differs%s%s",
                  pinned ? ". It was read from " : "", pinned ? pinned : "");
    }
    return weights_blame(&plan->weights, i, same ? TW_OK : TW_INVALID, error);
}

tw_status saved_check(const token_plan *plan, json_t *state, supply_start *starts, tw_error *error)
{
    TRY(state_check_kind(state, KIND, "a loader of tokens", VERSION, error));
    json_t *sources = json_object_get(state, "sources");
    const json_t *epoch = json_object_get(state, "epoch");
    if (json_object_size(sources) == 0 || !json_is_array(json_object_get(state, "stages")) ||
        !json_is_integer(epoch) || json_integer_value(epoch) < 0) {
        return fail_damaged_state(error);
    }
    const char *name = NULL;
    json_t *source = NULL;
    json_object_foreach (sources, name, source) {
        TRY(check_source(plan, name, source, starts, error));
    }
    return check_settings(plan, json_object_get(state, "settings"), error);
}

tw_status saved_read_stage(const token_plan *plan, json_t *json, saved_stage *stage,
                           tw_error *error)
{
    json_int_t n[3] = {0};
    json_t *periods = NULL;
    bool sound = json_unpack(json, "{sI sI sI so}", "world_size", &n[0], "batch_size", &n[1],
                             "rows", &n[2], "periods", &periods) == 0 &&
                 n[0] > 0 && n[0] <= WORLD_SIZE_MAX && n[1] > 0 && n[1] <= INT32_MAX && n[2] >= 0 &&
                 n[2] <= SAVED_COUNT_MAX && json_array_size(periods) <= plan->weights.count;
    stage->world_size = (uint32_t)n[0];
    stage->batch_size = (uint32_t)n[1];
    stage->rows = (uint64_t)n[2];
    stage->count = json_array_size(periods);
    stage->taken = json_object_get(json, "taken");
    double longest = 0;
    for (size_t i = 0; sound && i < stage->count; i++) {
        const char *name = NULL;
        double period = 0;
        sound = json_unpack(json_array_get(periods, i), "[sF!]", &name, &period) == 0 &&
                (period == 0 || (period >= PERIOD_MIN && period <= PERIOD_MAX)) &&
                (stage->sources[i] = weights_find(&plan->weights, name)) < plan->weights.count;
        stage->periods[i] = period;
        longest = MAX(longest, period);
    }
    return sound && longest > 0 ? TW_OK : fail_damaged_state(error);
}

static bool read_work(json_t *json, const supply *s, const supply_start *start, begun_work *work)
{
    json_int_t n[6] = {0};
    bool sound = json_unpack(json, "[IIIIII!]", &n[0], &n[1], &n[2], &n[3], &n[4], &n[5]) == 0;
    for (size_t i = 0; i < COUNT_OF(n); i++) {
        sound &= n[i] >= 0 && n[i] <= SAVED_COUNT_MAX;
    }
    *work = (begun_work){(uint64_t)n[0], (uint64_t)n[1], (uint64_t)n[2],
                         (uint64_t)n[3], (uint64_t)n[4], (uint64_t)n[5]};
    return sound && work->share < BUFFER_COUNT(start->shares, share) &&
           work->rank < BUFFER_ITEMS(start->shares, share)[work->share].world_size &&
           work->count > 0 && work->count <= s->items && work->stride > 0;
}

tw_status saved_read_stream(json_t *state, const supply *s, const supply_start *start,
                            uint64_t *taken, buffer *begun, tw_error *error)
{
    json_t *stream = json_object_get(json_object_get(state, "streams"), s->name);
    json_int_t count = 0;
    json_t *works = NULL;
    bool sound = stream ? json_unpack(stream, "{sI so}", "taken", &count, "begun", &works) == 0
                        : !json_object_get(json_object_get(state, "sources"), s->name);
    sound &= count >= 0 && count <= SAVED_COUNT_MAX;
    *taken = (uint64_t)count;
    for (size_t i = 0; sound && i < json_array_size(works); i++) {
        begun_work work;
        sound = read_work(json_array_get(works, i), s, start, &work);
        buffer_append(begun, &work, sizeof work);
    }
    if (begun->failed) {
        return fail_memory(error);
    }
    return sound ? TW_OK : fail_damaged_state(error);
}
