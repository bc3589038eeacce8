/* The kind of loader that mixes the samples of several sources, with any decoders.
 *
 * The schedule names a source for each sample, and all ranks follow it alike. So they have taken
 * equally many samples from each source's own loader, and one state serves all: those loaders'
 * states, each of which may stop inside a batch. */
#include "base/interrupt.h"
#include "feed/mix/merge.h"
#include "feed/order/schedule.h"
#include "feed/pipeline.h"
#include "feed/state.h"
#include "transfer/stats.h"

#include <stdlib.h>

#define VERSION 1
#define KIND "mix"
#define THREADS 2
#define DEPTH 4
#define POLL_MS 10
#define TURNS_MAX ((uint64_t)1 << 56)

/* A source's own epoch has the mix's in its high half, and the pass in its low half. */
#define PASS_BITS 32

/* Where the mix stands. */
typedef struct mix_place {
    uint64_t turns;  /* since the weights were set */
    json_t *sources; /* the state of each that has begun, by name */
} mix_place;

typedef struct mix_job {
    buffer picks;
    mix_place after; /* with only the sources that it has moved, so that threads share no JSON */
    tw_batch *batch;
} mix_job;

typedef struct mix_loader {
    mix_parts parts;
    tw_loader_options options; /* only its numbers and flags last */
    double periods[MIX_SOURCES_MAX];
    engine engine;
    batch_pool *pool;
    merger mergers[THREADS];
    pipeline pipeline;
    mix_job jobs[DEPTH];

    /* The planning thread's. */
    uint64_t planned_turns;
    uint64_t counts[MIX_SOURCES_MAX];
    uint64_t end_turn;
    tw_error start_failure;

    /* The consumer's. */
    loader_stage stage;
    uint64_t epoch;
    mix_place place;
    uint64_t delivered[MIX_SOURCES_MAX];
} mix_loader;

static void place_set(mix_place *to, uint64_t turns, json_t *sources)
{
    json_incref(sources);
    json_decref(to->sources);
    *to = (mix_place){turns, sources};
}

/* ---- The threads ---- */

static uint32_t turns_in(const tw_batch *batch)
{
    return batch->view.count + batch->view.skipped;
}

static tw_status take_batch(mix_part *input, tw_error *error)
{
    if (input->batch) {
        tw_batch_release(input->batch);
        input->batch = NULL;
        input->taken = 0;
    }
    for (int64_t waited_ns = 0; !input->batch;) {
        tw_status status =
            interrupt_is_asked()
                ? fail_cancelled(error)
                : samples_loader.next(input->loader, POLL_MS, &input->batch, &waited_ns, error);
        if (status == TW_OK && !input->batch) {
            samples_loader.start(input->loader, input->loader->feed.order.epoch + 1);
        } else if (status != TW_OK && status != TW_TIMEOUT) {
            return status;
        }
    }
    return TW_OK;
}

static tw_status pick_sample(mix_loader *m, uint32_t source, buffer *picks, tw_error *error)
{
    mix_part *input = &m->parts.parts[source];
    while (!input->batch || input->taken >= turns_in(input->batch)) {
        TRY(weights_blame(&m->parts.weights, source, take_batch(input, error), error));
    }
    sample_pick pick = {input->batch, source, input->taken,
                        input->taken < input->batch->view.count};
    input->taken++;
    sample_pick *last =
        picks->size > 0 ? (sample_pick *)(void *)(picks->data + picks->size) - 1 : NULL;
    if (last && last->batch == pick.batch && last->count > 0 && pick.count > 0) {
        last->count++;
        return TW_OK;
    }
    buffer_append(picks, &pick, sizeof pick);
    if (picks->failed) {
        return fail_memory(error);
    }
    tw_batch_retain(pick.batch);
    return TW_OK;
}

static tw_status note_place(const mix_loader *m, const uint64_t *counts_before, mix_place *after,
                            tw_error *error)
{
    json_t *sources = json_object();
    int failed = !sources;
    for (size_t i = 0; i < m->parts.weights.count; i++) {
        const mix_part *input = &m->parts.parts[i];
        if (m->counts[i] > counts_before[i]) {
            const feed *f = &input->loader->feed;
            bool is_within = input->taken < turns_in(input->batch);
            json_t *state =
                state_make(&f->samples, &f->order, input->loader->batches_done - is_within,
                           is_within ? input->taken : 0);
            failed |= json_object_set_new(sources, m->parts.weights.sources[i].name, state);
        }
    }
    place_set(after, m->planned_turns, sources);
    json_decref(sources);
    return failed ? fail_memory(error) : TW_OK;
}

static tw_status plan_batch(void *context, size_t slot, bool *ended, tw_error *error)
{
    mix_loader *m = context;
    size_t sources = m->parts.weights.count;
    if (m->start_failure.status != TW_OK) {
        return error_copy(error, &m->start_failure);
    }
    uint64_t count = MIN(m->end_turn - m->planned_turns, m->options.batch_size);
    *ended = count < (m->options.drop_last ? m->options.batch_size : 1);
    uint64_t before[MIX_SOURCES_MAX];
    memcpy(before, m->counts, sources * sizeof *before);
    for (; !*ended && count > 0; count--, m->planned_turns++) {
        size_t source = schedule_next(m->periods, m->counts, sources);
        m->counts[source]++;
        TRY(pick_sample(m, (uint32_t)source, &m->jobs[slot].picks, error));
    }
    return note_place(m, before, &m->jobs[slot].after, error);
}

static void release_picks(mix_job *job)
{
    for (sample_pick *pick = BUFFER_ITEMS(job->picks, sample_pick);
         pick < BUFFER_ITEMS(job->picks, sample_pick) + BUFFER_COUNT(job->picks, sample_pick);
         pick++) {
        tw_batch_release(pick->batch);
        pick->batch = NULL;
    }
}

static tw_status merge_batch(void *context, unsigned worker, size_t slot, tw_error *error)
{
    mix_loader *m = context;
    mix_job *job = &m->jobs[slot];
    tw_status status = merge_picks(&m->mergers[worker], BUFFER_ITEMS(job->picks, sample_pick),
                                   BUFFER_COUNT(job->picks, sample_pick), &job->batch, error);
    release_picks(job);
    return status;
}

static void clear_job(void *context, size_t slot)
{
    mix_job *job = &((mix_loader *)context)->jobs[slot];
    release_picks(job);
    buffer_clear(&job->picks);
    place_set(&job->after, 0, NULL);
    tw_batch_release(job->batch);
    job->batch = NULL;
}

/* ---- Epochs and states ---- */

/* The turn at which some source would need more than its limit. */
static uint64_t turn_past(const mix_loader *m, const uint64_t *limits)
{
    uint64_t low = 0;
    for (uint64_t high = TURNS_MAX; high - low > 1;) {
        uint64_t counts[MIX_SOURCES_MAX];
        schedule_count(m->periods, m->parts.weights.count, (low + high) / 2, counts);
        bool fits = true;
        for (size_t i = 0; i < m->parts.weights.count; i++) {
            fits &= counts[i] <= limits[i];
        }
        *(fits ? &low : &high) = (low + high) / 2;
    }
    return low;
}

/* Has a source's loader stand where `sources` says, and gives that loader's epoch. */
static tw_status load_part(mix_loader *m, size_t source, const json_t *sources, uint64_t *epoch,
                           tw_error *error)
{
    mix_part *input = &m->parts.parts[source];
    json_t *state = json_object_get(sources, m->parts.weights.sources[source].name);
    tw_batch_release(input->batch);
    *input = (mix_part){input->loader, input->columns};
    input->loader->stage = BETWEEN_EPOCHS;
    *epoch = m->epoch << PASS_BITS & INT64_MAX;
    if (!state) {
        return TW_OK;
    }
    json_t *states = json_pack("[O]", state);
    tw_status status = states ? samples_loader.load_state(input->loader, states, epoch, error)
                              : fail_memory(error);
    json_decref(states);
    input->taken = input->loader->feed.order.now.samples_after;
    return weights_blame(&m->parts.weights, source, status, error);
}

/* Starts the threads from the consumer's place. */
static void start_threads(mix_loader *m)
{
    uint64_t limits[MIX_SOURCES_MAX] = {0};
    schedule_count(m->periods, m->parts.weights.count, m->place.turns, m->counts);
    m->start_failure.status = TW_OK;
    for (size_t i = 0; i < m->parts.weights.count && m->start_failure.status == TW_OK; i++) {
        uint64_t epoch = 0;
        if (m->periods[i] > 0 &&
            load_part(m, i, m->place.sources, &epoch, &m->start_failure) == TW_OK) {
            samples_loader.start(m->parts.parts[i].loader, epoch);
            const partition *now = &m->parts.parts[i].loader->feed.order.now;
            uint64_t each = now->places / now->world_size;
            limits[i] = m->counts[i] + each - MIN(each, partition_done(now));
        }
    }
    m->end_turn = m->options.mix_ends ? MAX(turn_past(m, limits), m->place.turns) : UINT64_MAX;
    m->planned_turns = m->place.turns;
    m->engine.cancelled = false;
    pipeline_start(&m->pipeline);
}

static void start_epoch(void *loader, uint64_t epoch)
{
    mix_loader *m = loader;
    pipeline_stop(&m->pipeline);
    if (m->stage != LOADED || m->epoch != epoch) {
        place_set(&m->place, 0, NULL);
    }
    m->epoch = epoch;
    m->stage = UNDER_WAY;
    start_threads(m);
}

static tw_status set_ranks(void *loader, uint32_t rank, uint32_t world_size, tw_error *error)
{
    mix_loader *m = loader;
    pipeline_stop(&m->pipeline);
    m->options.world_size = world_size;
    for (size_t i = 0; i < m->parts.weights.count; i++) {
        m->parts.parts[i].loader->stage = BETWEEN_EPOCHS;
        TRY(samples_loader.set_ranks(m->parts.parts[i].loader, rank, world_size, error));
    }
    if (m->stage == UNDER_WAY) {
        start_threads(m);
    }
    return TW_OK;
}

static json_t *make_weights(const weights *w)
{
    json_t *list = json_array();
    for (size_t i = 0; i < w->count; i++) {
        json_array_append_new(list, json_pack("[sf]", w->sources[i].name, w->sources[i].share));
    }
    return list;
}

static tw_status save_state(void *loader, uint64_t epoch, json_t **state, tw_error *error)
{
    const mix_loader *m = loader;
    mix_place place = m->stage != BETWEEN_EPOCHS && m->epoch == epoch ? m->place : (mix_place){0};
    *state = json_pack("{si ss sI sI sb so sI so}", "version", VERSION, "kind", KIND, "epoch",
                       (json_int_t)epoch, "seed", (json_int_t)m->options.seed, "repeat",
                       !m->options.mix_ends, "weights", make_weights(&m->parts.weights), "turns",
                       (json_int_t)place.turns, "sources",
                       place.sources ? json_incref(place.sources) : json_object());
    return *state ? TW_OK : fail_memory(error);
}

static tw_status check_sources(mix_loader *m, json_t *sources, tw_error *error)
{
    const char *name = NULL;
    json_t *state = NULL;
    json_object_foreach (sources, name, state) {
        size_t source = 0;
        uint64_t epoch = 0;
        TRY(weights_find_saved(&m->parts.weights, name, &source, error));
        TRY(load_part(m, source, sources, &epoch, error));
    }
    return TW_OK;
}

static tw_status load_state(void *loader, json_t *states, uint64_t *epoch, tw_error *error)
{
    mix_loader *m = loader;
    json_t *state = json_array_get(states, 0);
    TRY(state_check_kind(state, KIND, "a mix of samples", VERSION, error));
    json_int_t n[3] = {0};
    int repeats = 0;
    json_t *saved_weights = NULL;
    json_t *sources = NULL;
    if (json_unpack(state, "{sI sI sI sb so so}", "epoch", &n[0], "seed", &n[1], "turns", &n[2],
                    "repeat", &repeats, "weights", &saved_weights, "sources", &sources) != 0 ||
        n[0] < 0 || (uint64_t)n[2] >= TURNS_MAX / 2 || !json_is_object(sources)) {
        return fail(error, TW_INVALID, "the state is damaged");
    }
    if ((uint64_t)n[1] != m->options.seed || (repeats != 0) == m->options.mix_ends) {
        return fail(error, TW_INVALID, "the state was saved with another %s",
                    (uint64_t)n[1] != m->options.seed ? "seed" : "`repeat`");
    }
    pipeline_stop(&m->pipeline);
    tw_status status = check_sources(m, sources, error);
    if (status == TW_OK) {
        json_t *ours = make_weights(&m->parts.weights);
        place_set(&m->place, json_equal(ours, saved_weights) ? (uint64_t)n[2] : 0, sources);
        json_decref(ours);
        m->stage = LOADED;
        m->epoch = *epoch = (uint64_t)n[0];
    } else if (m->stage == UNDER_WAY) {
        start_threads(m);
    }
    return status;
}

static tw_status next_batch(void *loader, int timeout_ms, tw_batch **batch, int64_t *waited_ns,
                            tw_error *error)
{
    mix_loader *m = loader;
    size_t slot = 0;
    TRY(pipeline_peek(&m->pipeline, timeout_ms, &slot, waited_ns, error));
    if (slot == PIPELINE_ENDED) {
        m->stage = BETWEEN_EPOCHS;
        return TW_OK;
    }
    mix_job *job = &m->jobs[slot];
    if (m->place.sources && json_object_update_missing(job->after.sources, m->place.sources) != 0) {
        return fail_memory(error);
    }
    for (size_t i = 0; i < BUFFER_COUNT(job->picks, sample_pick); i++) {
        const sample_pick *pick = &BUFFER_ITEMS(job->picks, sample_pick)[i];
        m->delivered[pick->source] += pick->count;
    }
    place_set(&m->place, job->after.turns, job->after.sources);
    *batch = job->batch;
    job->batch = NULL;
    pipeline_advance(&m->pipeline);
    return TW_OK;
}

/* ---- Opening, and facts ---- */

static bool is_asked_for(const tw_loader_options *options)
{
    return options->mix;
}

static tw_status open_mix(loader_request *request, void **loader, tw_error *error)
{
    static const pipeline_ops ops = {plan_batch, merge_batch, clear_job};
    mix_loader *m = *loader = calloc(1, sizeof *m);
    if (!m) {
        return fail_memory(error);
    }
    m->options = request->options;
    TRY(parts_open(&m->parts, request, error));
    tw_transfer_options copying = {sizeof copying, .device = request->transfer.device};
    TRY(engine_open(&m->engine, &copying, THREADS, error));
    m->pool = pool_open(m->engine.gpu, NULL, (pool_limits){DEPTH + 4, UINT64_MAX, MIB});
    TRY(m->pool ? pool_describe(m->pool, &m->parts.columns, error) : fail_memory(error));
    for (size_t i = 0; i < m->parts.weights.count; i++) {
        m->periods[i] = weights_period(&m->parts.weights, i, 1);
        TRY(pool_add_source(m->pool, m->parts.weights.sources[i].source, error));
    }
    for (unsigned i = 0; i < THREADS; i++) {
        m->mergers[i] = (merger){&m->parts, &m->engine, i, m->pool};
    }
    m->pipeline = (pipeline){&ops, m, DEPTH, &m->engine.cancelled, m->engine.gpu};
    return pipeline_open(&m->pipeline, MIN(m->engine.lane_count, THREADS), error);
}

static void close_mix(void *loader)
{
    mix_loader *m = loader;
    gpu_enter(m->engine.gpu);
    pipeline_close(&m->pipeline);
    for (size_t i = 0; i < THREADS && m->mergers[i].engine; i++) {
        merger_close(&m->mergers[i]);
    }
    pool_close(m->pool);
    gpu_leave(m->engine.gpu);
    engine_close(&m->engine);
    parts_close(&m->parts);
    for (size_t i = 0; i < DEPTH; i++) {
        buffer_free(&m->jobs[i].picks);
    }
    json_decref(m->place.sources);
    free(m);
}

static uint64_t samples_of(const mix_loader *m, size_t source)
{
    return m->parts.weights.sources[source].source->count;
}

static void describe(const void *loader, loader_facts *facts)
{
    const mix_loader *m = loader;
    *facts = (loader_facts){m->engine.gpu, 0, TW_ENDLESS,
                            m->parts.warning.size > 0 ? m->parts.warning.data : NULL};
    uint64_t limits[MIX_SOURCES_MAX] = {0};
    for (size_t i = 0; i < m->parts.weights.count; i++) {
        facts->samples += samples_of(m, i);
        limits[i] = samples_of(m, i) / m->options.world_size;
    }
    if (m->options.mix_ends) {
        uint32_t size = m->options.batch_size;
        facts->batches = (turn_past(m, limits) + (m->options.drop_last ? 0 : size - 1)) / size;
    }
}

static const char *class_name(const void *loader, uint32_t label)
{
    return samples_loader.class_name(((const mix_loader *)loader)->parts.parts->loader, label);
}

static void get_stats(void *loader, tw_loader_stats *stats, tw_transfer_stats *transfer)
{
    mix_loader *m = loader;
    stats->cpu_seconds += (double)m->pipeline.cpu_ns / NS_PER_S;
    for (size_t i = 0; i < m->parts.weights.count; i++) {
        tw_transfer_stats own = {sizeof own};
        samples_loader.get_stats(m->parts.parts[i].loader, stats, &own);
        transfer_stats_add(transfer, &own);
    }
}

static bool get_mix_stats(void *loader, uint32_t source, tw_mix_stats *stats)
{
    const mix_loader *m = loader;
    if (source >= m->parts.weights.count) {
        return false;
    }
    uint64_t all = 0;
    for (size_t i = 0; i < m->parts.weights.count; i++) {
        all += m->delivered[i];
    }
    stats->name = m->parts.weights.sources[source].name;
    stats->weight = m->parts.weights.sources[source].share;
    stats->samples = m->delivered[source];
    stats->share = (double)stats->samples / (double)MAX(all, 1);
    const json_t *state = json_object_get(m->place.sources, stats->name);
    stats->epochs = (double)(uint32_t)json_integer_value(json_object_get(state, "epoch")) +
                    state_share_read(state);
    return true;
}

const loader_ops mixed_loader = {
    .is_asked_for = is_asked_for,
    .open = open_mix,
    .close = close_mix,
    .describe = describe,
    .class_name = class_name,
    .set_ranks = set_ranks,
    .start = start_epoch,
    .next = next_batch,
    .save_state = save_state,
    .load_state = load_state,
    .get_stats = get_stats,
    .get_mix_stats = get_mix_stats,
};
