/* The kind of loader whose batches are rows of tokens, from one source or a mix.
 *
 * A pipeline plans each batch: the schedule names a source for each row, and that source's supply
 * names the parts of documents in it. The pipeline's threads then assemble the batches. */
#include "base/interrupt.h"
#include "base/invariant.h"
#include "feed/order/schedule.h"
#include "feed/pipeline.h"
#include "feed/tokens/assemble.h"
#include "feed/tokens/progress.h"
#include "feed/tokens/saved.h"
#include "feed/tokens/setup.h"

#include <stdlib.h>

#define PREFETCH_MAX_BYTES (256 * MIB)
#define DEPTH_MAX 64
#define OUTPUT_TOKEN_BYTES 24

typedef struct source_totals {
    uint64_t rows;
    uint64_t tokens;
} source_totals;

typedef struct token_loader {
    token_feed feed;
    pipeline pipeline;
    token_job *jobs; /* one for each slot */
    assembler assemblers[THREADS_MAX];

    /* The planning thread's. */
    uint64_t *turns; /* that each source has had in the schedule */
    uint64_t planned_rows;
    bool has_ended;

    /* The consumer's. */
    progress progress;
    loader_stage stage;
    json_t *loaded; /* the states that were loaded, until a batch is delivered */
    uint64_t epoch_batches;
    source_totals *totals;
    uint64_t truncated_tokens;
} token_loader;

/* ---- The threads ---- */

static tw_status plan_row(token_loader *t, token_job *job, tw_error *error)
{
    const token_plan *plan = &t->feed.plan;
    size_t source = schedule_next(plan->periods, t->turns, plan->weights.count);
    supply *s = &plan->supplies[source];
    buffer *parts = &job->parts[source];
    planned_row row = {(uint32_t)source, (uint32_t)BUFFER_COUNT(*parts, document_part)};
    uint64_t place = s->ops->is_stream ? 0 : share_place(supply_share(s), s->rank, s->cursor.taken);
    if (!s->repeats && place >= s->items) {
        INVARIANT(s->items > 0);
        job->padding++;
        place %= s->items;
    }
    TRY(weights_blame(&plan->weights, source, s->ops->plan_row(s, place, parts, error), error));
    t->has_ended = s->has_ended;
    if (!t->has_ended) {
        row.end_part = (uint32_t)BUFFER_COUNT(*parts, document_part);
        buffer_append(&job->rows, &row, sizeof row);
        s->cursor.taken += !s->ops->is_stream;
        t->turns[source]++;
        t->has_ended = ++t->planned_rows == t->progress.end_rows;
    }
    return parts->failed || job->rows.failed ? fail_memory(error) : TW_OK;
}

static tw_status plan_batch(void *context, size_t slot, bool *ended, tw_error *error)
{
    token_loader *t = context;
    const token_plan *plan = &t->feed.plan;
    token_job *job = &t->jobs[slot];
    while (!t->has_ended && BUFFER_COUNT(job->rows, planned_row) < plan->batch_size) {
        TRY(plan_row(t, job, error));
    }
    for (size_t i = 0; i < plan->weights.count; i++) {
        job->cursors[i] = plan->supplies[i].cursor;
    }
    *ended = BUFFER_COUNT(job->rows, planned_row) < (plan->drop_last ? plan->batch_size : 1);
    return TW_OK;
}

static void release_parts(const token_loader *t, token_job *job)
{
    for (size_t i = 0; i < t->feed.plan.weights.count; i++) {
        parts_clear(&job->parts[i]);
    }
}

static tw_status assemble_batch(void *context, unsigned worker, size_t slot, tw_error *error)
{
    token_loader *t = context;
    tw_status status = assemble(&t->assemblers[worker], &t->jobs[slot], error);
    release_parts(t, &t->jobs[slot]);
    return status;
}

static void clear_job(void *context, size_t slot)
{
    token_loader *t = context;
    token_job *job = &t->jobs[slot];
    release_parts(t, job);
    buffer_clear(&job->rows);
    tw_batch_release(job->batch);
    job->batch = NULL;
    job->padding = 0;
}

static const pipeline_ops batch_ops = {plan_batch, assemble_batch, clear_job};

static void stop_epoch(token_loader *t)
{
    const token_plan *plan = &t->feed.plan;
    pipeline_stop(&t->pipeline);
    for (supply *s = plan->supplies; s < plan->supplies + plan->weights.count; s++) {
        if (s->ops->stop) {
            s->ops->stop(s);
        }
        window_cache_clear(s->cache);
    }
    for (size_t i = 0; i < COUNT_OF(t->assemblers); i++) {
        assembler_close_readers(&t->assemblers[i]);
    }
}

/* The progress must not have delivered anything since it was opened. */
static void start_threads(token_loader *t)
{
    const token_plan *plan = &t->feed.plan;
    const progress *p = &t->progress;
    t->feed.engine.cancelled = false;
    for (size_t i = 0; i < p->count; i++) {
        supply *s = &plan->supplies[i];
        s->start = &p->starts[i];
        s->rank = p->rank;
        s->repeats = plan_repeats(plan, p->world_size);
        s->cursor = p->cursors[i];
        s->prefetched_end = 0;
        s->has_ended = false;
        passes_reset(&s->passes, mix64(mix64(plan->weights.sources[i].seed + 1) + p->epoch),
                     s->start->shape);
        if (s->ops->start && plan->periods[i] > 0) {
            s->ops->start(s);
        }
    }
    schedule_count(plan->periods, p->count, first_turn(p->rank, plan->batch_size) + p->rows,
                   t->turns);
    t->planned_rows = p->rows;
    t->has_ended = p->rows == p->end_rows;
    pipeline_start(&t->pipeline);
}

/* ---- Opening ---- */

static bool is_asked_for(const tw_loader_options *options)
{
    return options->tokens;
}

static bool make_jobs(token_loader *t, size_t depth)
{
    size_t count = t->feed.plan.weights.count;
    INVARIANT(count > 0);
    t->turns = calloc(count, sizeof *t->turns);
    t->totals = calloc(count, sizeof *t->totals);
    t->jobs = calloc(depth, sizeof *t->jobs);
    t->pipeline.depth = t->jobs ? depth : 0;
    bool made = t->turns && t->totals && t->jobs;
    for (token_job *job = t->jobs; made && job < t->jobs + depth; job++) {
        job->parts = calloc(count, sizeof *job->parts);
        job->cursors = calloc(count, sizeof *job->cursors);
        job->tokens = calloc(count, sizeof *job->tokens);
        made = job->parts && job->cursors && job->tokens;
    }
    return made;
}

/* Tokens that lie in place on this machine come evenly, and a short queue of them stays in the
 * CPU's cache. Others come a window at a time. */
static tw_status open_threads(token_loader *t, tw_error *error)
{
    token_feed *f = &t->feed;
    bool is_even = true;
    bool waits = f->engine.gpu;
    for (size_t i = 0; i < f->plan.weights.count; i++) {
        const supply *s = &f->plan.supplies[i];
        is_even &= f->placed[i].is_used && !s->corpus.is_remote;
        waits |= s->corpus.is_remote && !s->cache;
    }
    unsigned threads = waits ? f->engine.lane_count : MIN(f->engine.lane_count, thread_cores());
    uint64_t batch_bytes =
        (uint64_t)f->plan.batch_size * f->plan.tokens.length * OUTPUT_TOKEN_BYTES;
    uint64_t prefetch_bytes = MIN(f->engine.budget_bytes / 8, PREFETCH_MAX_BYTES);
    size_t depth = clamp(prefetch_bytes / batch_bytes, 2, is_even ? 2 * threads + 2 : DEPTH_MAX);
    t->pipeline = (pipeline){&batch_ops, t, 0, &f->engine.cancelled, f->engine.gpu};
    f->pool =
        pool_open(f->engine.gpu, NULL,
                  (pool_limits){depth + 4, (depth + 4) * 2 * batch_bytes, 2 * batch_bytes + MIB});
    if (!f->pool || !make_jobs(t, depth)) {
        return fail_memory(error);
    }
    for (size_t i = 0; i < f->plan.weights.count; i++) {
        TRY(pool_add_source(f->pool, f->plan.supplies[i].corpus.source, error));
    }
    return pipeline_open(&t->pipeline, (unsigned)MIN(threads, depth), error);
}

static tw_status count_batches(token_loader *t, uint32_t rank, uint32_t world_size, tw_error *error)
{
    const token_plan *plan = &t->feed.plan;
    progress fresh;
    TRY(progress_open(&fresh, plan, 0, NULL, rank, world_size, error));
    bool is_known = fresh.end_rows != TW_ENDLESS && !plan->has_streams;
    t->epoch_batches = is_known ? divide_up(fresh.end_rows, plan->batch_size)
                       : plan_repeats(plan, world_size) ? TW_ENDLESS
                                                        : TW_UNCOUNTED;
    progress_free(&fresh);
    return TW_OK;
}

static tw_status open_loader(loader_request *request, void **loader, tw_error *error)
{
    const tw_loader_options *o = &request->options;
    token_loader *t = *loader = calloc(1, sizeof *t);
    if (!t) {
        return fail_memory(error);
    }
    for (unsigned i = 0; i < COUNT_OF(t->assemblers); i++) {
        t->assemblers[i] = (assembler){&t->feed, i};
    }
    interrupter outer = interrupt_watch((interrupter){o->interrupted, o->interrupted_context});
    tw_status status = token_feed_open(&t->feed, request, error);
    interrupt_watch(outer);
    TRY(status);
    TRY(count_batches(t, o->rank, o->world_size, error));
    TRY(progress_open(&t->progress, &t->feed.plan, 0, NULL, o->rank, o->world_size, error));
    return open_threads(t, error);
}

static void close_loader(void *loader)
{
    token_loader *t = loader;
    const gpu *g = t->feed.engine.gpu;
    gpu_enter(g);
    if (t->pipeline.ready) {
        stop_epoch(t);
    }
    pipeline_close(&t->pipeline);
    for (size_t i = 0; i < COUNT_OF(t->assemblers); i++) {
        assembler_close(&t->assemblers[i]);
    }
    pool_close(t->feed.pool);
    gpu_leave(g);
    for (token_job *job = t->jobs; job < t->jobs + t->pipeline.depth; job++) {
        for (size_t i = 0; job->parts && i < t->feed.plan.weights.count; i++) {
            buffer_free(&job->parts[i]);
        }
        buffer_free(&job->rows);
        free(job->parts);
        free(job->cursors);
        free(job->tokens);
    }
    token_feed_close(&t->feed);
    progress_free(&t->progress);
    json_decref(t->loaded);
    free(t->jobs);
    free(t->turns);
    free(t->totals);
    free(t);
}

/* ---- Epochs and states ---- */

/* After a failure the loader is as it was. */
static tw_status replace_progress(token_loader *t, uint64_t epoch, json_t *states, uint32_t rank,
                                  uint32_t world_size, tw_error *error)
{
    progress p;
    TRY(progress_open(&p, &t->feed.plan, epoch, states, rank, world_size, error));
    stop_epoch(t);
    progress_free(&t->progress);
    t->progress = p;
    json_incref(states);
    json_decref(t->loaded);
    t->loaded = states;
    return TW_OK;
}

static void start_epoch(void *loader, uint64_t epoch)
{
    token_loader *t = loader;
    const progress *p = &t->progress;
    if ((t->stage == LOADED && p->epoch == epoch) ||
        replace_progress(t, epoch, NULL, p->rank, p->world_size, NULL) == TW_OK) {
        start_threads(t);
        t->stage = UNDER_WAY;
    } else {
        stop_epoch(t);
    }
}

static tw_status set_ranks(void *loader, uint32_t rank, uint32_t world_size, tw_error *error)
{
    token_loader *t = loader;
    const progress *p = &t->progress;
    json_t *states = json_incref(t->loaded);
    bool has_begun = t->stage != BETWEEN_EPOCHS && (p->rows > 0 || json_array_size(p->stages) > 0);
    if (!states && has_begun && !(states = json_pack("[o]", saved_make(p, &t->feed.plan)))) {
        return fail_memory(error);
    }
    tw_status status = replace_progress(t, p->epoch, states, rank, world_size, error);
    json_decref(states);
    TRY(status);
    if (t->stage == UNDER_WAY) {
        start_threads(t);
    }
    return count_batches(t, rank, world_size, error);
}

static tw_status load_state(void *loader, json_t *states, uint64_t *epoch, tw_error *error)
{
    token_loader *t = loader;
    TRY(replace_progress(t, 0, states, t->progress.rank, t->progress.world_size, error));
    t->stage = LOADED;
    *epoch = t->progress.epoch;
    return TW_OK;
}

static tw_status save_state(void *loader, uint64_t epoch, json_t **state, tw_error *error)
{
    const token_loader *t = loader;
    const progress *p = &t->progress;
    progress fresh = {0};
    if (t->stage == BETWEEN_EPOCHS || p->epoch != epoch) {
        TRY(progress_open(&fresh, &t->feed.plan, epoch, NULL, p->rank, p->world_size, error));
        p = &fresh;
    }
    *state = saved_make(p, &t->feed.plan);
    progress_free(&fresh);
    return *state ? TW_OK : fail_memory(error);
}

static tw_status next_batch(void *loader, int timeout_ms, tw_batch **batch, int64_t *waited_ns,
                            tw_error *error)
{
    token_loader *t = loader;
    size_t slot = 0;
    TRY(pipeline_peek(&t->pipeline, timeout_ms, &slot, waited_ns, error));
    json_decref(t->loaded);
    t->loaded = NULL;
    if (slot == PIPELINE_ENDED) {
        t->stage = BETWEEN_EPOCHS;
        return TW_OK;
    }
    token_job *job = &t->jobs[slot];
    for (size_t i = 0; i < BUFFER_COUNT(job->rows, planned_row); i++) {
        t->totals[BUFFER_ITEMS(job->rows, planned_row)[i].source].rows++;
        t->progress.rows++;
    }
    for (size_t i = 0; i < t->progress.count; i++) {
        t->progress.cursors[i] = job->cursors[i];
        t->totals[i].tokens += job->tokens[i];
    }
    t->truncated_tokens += job->truncated_tokens;
    *batch = job->batch;
    job->batch = NULL;
    pipeline_advance(&t->pipeline);
    return TW_OK;
}

/* ---- Facts ---- */

static void describe(const void *loader, loader_facts *facts)
{
    const token_loader *t = loader;
    *facts = (loader_facts){t->feed.engine.gpu, .batches = t->epoch_batches};
    for (size_t i = 0; i < t->progress.count; i++) {
        facts->samples += t->feed.plan.supplies[i].corpus.count;
    }
    if (t->truncated_tokens > 0) {
        facts->warning = "documents that are longer than a row were cut short, and the statistics "
                         "count what was lost; packing would keep every token";
    }
}

static void get_stats(void *loader, tw_loader_stats *stats, tw_transfer_stats *transfer)
{
    token_loader *t = loader;
    int64_t cpu_ns = t->pipeline.cpu_ns;
    engine_get_stats(&t->feed.engine, NULL, transfer);
    for (size_t i = 0; i < t->progress.count; i++) {
        const supply *s = &t->feed.plan.supplies[i];
        cpu_ns += window_cache_cpu_ns(s->cache) + (s->ops->cpu_ns ? s->ops->cpu_ns(s) : 0);
        stats->tokens += t->totals[i].tokens;
        stats->pad_tokens += t->totals[i].rows * s->length - t->totals[i].tokens;
        stats->skipped += s->corpus.skipped;
        tw_transfer_stats now = {0};
        dataset_add_stats(corpus_dataset(&s->corpus), &now);
        add_requests(transfer, &now, &t->feed.placed[i].counted);
    }
    stats->truncated_tokens = t->truncated_tokens;
    stats->cpu_seconds = (double)cpu_ns / NS_PER_S;
}

static bool get_mix_stats(void *loader, uint32_t source, tw_mix_stats *stats)
{
    const token_loader *t = loader;
    const progress *p = &t->progress;
    if (!t->feed.plan.weights.is_mix || source >= p->count) {
        return false;
    }
    uint64_t tokens = 0;
    for (size_t i = 0; i < p->count; i++) {
        tokens += t->totals[i].tokens;
    }
    const share *now = start_share(&p->starts[source]);
    stats->name = t->feed.plan.weights.sources[source].name;
    stats->weight = t->feed.plan.weights.sources[source].share;
    stats->samples = t->totals[source].rows;
    stats->tokens = t->totals[source].tokens;
    stats->share = (double)stats->tokens / (double)MAX(tokens, 1);
    stats->epochs = (double)(now->read_items + p->cursors[source].taken * p->world_size) /
                    (double)now->pass_items;
    return true;
}

const loader_ops tokens_loader = {
    .is_asked_for = is_asked_for,
    .open = open_loader,
    .close = close_loader,
    .describe = describe,
    .set_ranks = set_ranks,
    .start = start_epoch,
    .next = next_batch,
    .save_state = save_state,
    .load_state = load_state,
    .get_stats = get_stats,
    .get_mix_stats = get_mix_stats,
};
