#include "feed/tokens/setup.h"

#include "base/options.h"
#include "feed/tokens/best_fit.h"
#include "feed/tokens/lengths.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#define LENGTH_MAX (1U << 24)
#define BATCH_TOKENS_MAX ((uint64_t)1 << 28)
#define VOCABULARY_MAX ((uint64_t)1 << 32)

/* Lanes sleep while a GPU or a server works, so there are more of them than cores. */
#define GPU_LANES 8

#define WINDOW_MIN_BYTES (2 * MIB)
#define WINDOW_MAX_BYTES (128 * MIB)

/* With block shuffle, a remote source is fetched a block at a time, unless a document is larger. */
#define CACHED_DOCUMENT_MAX_TOKENS (1 << 22)

/* What a row of text holds is estimated from so many runs of so many documents. */
#define SAMPLE_RUNS 8
#define SAMPLE_RUN_DOCUMENTS 256

/* By whether it is text, and by tw_pack. */
static const packing_ops *const packings[2][3] = {
    {&concatenated_rows, &fitted_rows_in_order, &padded_rows},
    {&concatenated_stream, &fitted_stream, &padded_rows},
};

static tw_status copy_text(const char **text, tw_error *error)
{
    return *text && !(*text = strdup(*text)) ? fail_memory(error) : TW_OK;
}

static tw_status read_options(token_plan *plan, const tw_loader_options *options, tw_error *error)
{
    tw_tokens_options o;
    TRY(options_read(&o, options->tokens, error));
    if (!options->source && !options->mix) {
        return fail(error, TW_INVALID, "tokens come from a scanned dataset or a mix; use tw.scan");
    }
    if (options->images || options->arrays || (options->decodings && *options->decodings)) {
        return fail(error, TW_INVALID, "a loader of tokens takes no other decoder");
    }
    if (options->glob || options->classes) {
        return fail(error, TW_INVALID, "a loader of tokens takes no `glob` and no `classes`");
    }
    if (o.length == 0 || o.length > LENGTH_MAX ||
        (uint64_t)o.length * options->batch_size > BATCH_TOKENS_MAX) {
        return fail(error, TW_INVALID,
                    "a batch has %u rows of %u tokens; a row may have 1 to %u, and a batch "
                    "%" PRIu64,
                    options->batch_size, o.length, LENGTH_MAX, BATCH_TOKENS_MAX);
    }
    if ((unsigned)o.pack > TW_PACK_NONE) {
        return fail(error, TW_INVALID, "there is no packing number %d", (int)o.pack);
    }
    TRY(copy_text(&o.tokenizer, error));
    *plan = (token_plan){.tokens = o,
                         .batch_size = options->batch_size,
                         .seed = options->seed,
                         .shuffles = options->shuffle != TW_SHUFFLE_NONE,
                         .drop_last = options->drop_last,
                         .mix_ends = options->mix_ends};
    return weights_read(&plan->weights, options, error);
}

/* ---- What a row of text holds ---- */

/* Leaves out the emptiest row, which in a small sample would weigh too much. */
static tw_status fit_sample(supply *s, const uint64_t *starts, uint32_t count, tw_error *error)
{
    fitted_rows fitted = {0};
    tw_status status = best_fit(&fitted, starts, 0, count, s->length, error);
    uint64_t least = UINT64_MAX;
    for (uint64_t row = 0; status == TW_OK && row < fitted_count(&fitted); row++) {
        size_t parts = 0;
        const fitted_part *doc = fitted_row(&fitted, row, &parts);
        uint64_t tokens = 0;
        for (; parts > 0; parts--, doc++) {
            uint64_t length = starts[doc->document + 1] - starts[doc->document];
            tokens += MIN(length - (uint64_t)doc->part * s->length, s->length);
        }
        least = MIN(least, tokens);
    }
    double all = (double)fitted_count(&fitted);
    fitted_free(&fitted);
    if (count == s->corpus.count) {
        s->row_tokens = (double)starts[count] / fmax(all, 1);
    } else {
        s->row_tokens = all > 1 ? (double)(starts[count] - least) / (all - 1) : s->length;
    }
    return status;
}

/* Each run starts a chain, where reading can begin. */
static void choose_sample(const supply *s, buffer *parts)
{
    const corpus *c = &s->corpus;
    bool takes_all = c->count <= (uint64_t)SAMPLE_RUNS * SAMPLE_RUN_DOCUMENTS;
    uint64_t next = 0;
    for (uint64_t run = 0; run < SAMPLE_RUNS; run++) {
        uint64_t chain = run * s->passes.chain_count / SAMPLE_RUNS;
        uint64_t first = corpus_block_start(c, s->passes.chain_starts[chain]);
        next = takes_all ? next : MAX(next, first);
        for (uint64_t end = MIN(next + SAMPLE_RUN_DOCUMENTS, c->count); next < end; next++) {
            buffer_append(parts, &(document_part){.document = (uint32_t)next},
                          sizeof(document_part));
        }
    }
}

static tw_status estimate_from(supply *s, buffer *sample, tw_reader **reader, tw_error *error)
{
    choose_sample(s, sample);
    document_part *parts = BUFFER_ITEMS(*sample, document_part);
    uint32_t count = (uint32_t)BUFFER_COUNT(*sample, document_part);
    TRY(sample->failed ? fail_memory(error) : supply_fetch(s, parts, count, reader, error));
    uint64_t starts[SAMPLE_RUNS * SAMPLE_RUN_DOCUMENTS + 1] = {0};
    for (uint32_t i = 0; i < count; i++) {
        uint64_t length = part_document_length(&parts[i], &s->corpus);
        starts[i + 1] = starts[i] + (s->ops->is_stream ? length : MIN(length, s->length));
    }
    s->row_tokens = (double)starts[count] / count;
    return s->ops->is_stream ? fit_sample(s, starts, count, error) : TW_OK;
}

static tw_status estimate_row_tokens(supply *s, tw_error *error)
{
    buffer sample = {0};
    tw_reader *reader = NULL;
    tw_status status = estimate_from(s, &sample, &reader, error);
    tw_reader_close(reader);
    parts_clear(&sample);
    buffer_free(&sample);
    s->row_tokens = fmax(s->row_tokens, 1);
    return status;
}

/* ---- One source ---- */

static bool has_short_documents(const corpus *c)
{
    for (uint32_t i = 0; c->token_starts && i < c->count; i++) {
        if (corpus_length(c, i) > CACHED_DOCUMENT_MAX_TOKENS) {
            return false;
        }
    }
    return c->mean_bytes <= CACHED_DOCUMENT_MAX_TOKENS;
}

static tw_status open_in_place(token_feed *f, size_t source, tw_error *error)
{
    placed_source *p = &f->placed[source];
    const dataset *d = corpus_dataset(&f->plan.supplies[source].corpus);
    p->is_used = true;
    p->slicer.dataset = d;
    for (uint64_t i = 0; i < d->count; i++) {
        TRY(slicer_add_object(&p->slicer, i, true, error));
    }
    TRY(route_open(&p->route, &f->engine, d, ACCESS_REPEATED,
                   engine_spare_bytes(&f->engine) / 4 * 3 / f->plan.weights.count, error));
    /* With a shuffle every rank reads all over the dataset, so they pin the same pages. */
    p->route.shared_by_ranks = true;
    return TW_OK;
}

static tw_status open_order(supply *s, bool shuffles, tw_error *error)
{
    const corpus *c = &s->corpus;
    TRY(s->ops->open(s, error));
    const uint64_t *own_starts = s->passes.block_starts;
    s->passes = (passes){own_starts ? own_starts : BUFFER_ITEMS(c->block_starts, uint64_t),
                         corpus_blocks(c), BUFFER_ITEMS(c->chain_starts, uint64_t),
                         (uint32_t)BUFFER_COUNT(c->chain_starts, uint64_t) - 1, shuffles};
    if (s->items > UINT32_MAX) {
        return fail(error, TW_INVALID, "the source has %" PRIu64 " rows, and the limit is %u",
                    s->items, UINT32_MAX);
    }
    return passes_open(&s->passes, error);
}

static tw_status open_supply(token_feed *f, size_t source, const tw_loader_options *options,
                             tw_error *error)
{
    token_plan *plan = &f->plan;
    const weighted_source *given = &plan->weights.sources[source];
    supply *s = &plan->supplies[source];
    corpus *c = &s->corpus;
    TRY(corpus_open(c, given->source, &plan->tokens, options->fields, plan->shuffles, error));
    for (size_t i = 0; i < source; i++) {
        TRY(corpus_check_alike(c, &plan->supplies[i].corpus, error));
    }
    TRY(table_use_cache(c->source->table, options->cache_dir, options->cache_bytes, error));
    dataset_add_stats(corpus_dataset(c), &f->placed[source].counted);
    s->ops = packings[c->is_text][plan->tokens.pack];
    s->name = given->name;
    s->length = plan->tokens.length;
    s->threads = MIN(thread_cores(), THREADS_MAX);
    s->cancelled = &f->engine.cancelled;
    s->in_windows =
        c->has_row_groups || options->shuffle == TW_SHUFFLE_BLOCKS ||
        (options->shuffle == TW_SHUFFLE_AUTO && c->source->table->format->prefers_blocks);
    plan->has_streams |= s->ops->is_stream;
    plan->has_text |= c->is_text;

    bool weighs = plan->weights.count > 1;
    if (!c->is_text && (s->ops->needs_lengths || weighs)) {
        TRY(corpus_measure(c, error));
    }
    TRY(open_order(s, plan->shuffles, error));
    if (weighs && c->is_text && s->ops->leaves_room && given->share > 0) {
        TRY(estimate_row_tokens(s, error));
    }
    plan->periods[source] = weighs ? weights_period(&plan->weights, source, s->row_tokens) : 1;
    if (c->has_row_groups || (s->in_windows && c->is_remote && has_short_documents(c))) {
        return window_cache_open(c, s->cancelled, &s->cache, error);
    }
    return corpus_is_in_place(c) ? open_in_place(f, source, error) : TW_OK;
}

/* What the options leave open comes from prepared sources. */
static tw_status choose_ids(token_feed *f, tw_error *error)
{
    const token_plan *plan = &f->plan;
    bool all_know = true;
    uint64_t largest = 0;
    f->pad_token = plan->tokens.has_pad_token ? (int64_t)plan->tokens.pad_token : -1;
    for (size_t i = 0; i < plan->weights.count; i++) {
        const corpus *c = &plan->supplies[i].corpus;
        all_know &= c->vocabulary > 0;
        largest = MAX(largest, c->vocabulary);
        f->pad_token = f->pad_token < 0 ? c->pad_token : f->pad_token;
    }
    f->pad_token = MAX(f->pad_token, 0);
    f->vocabulary = plan->tokens.vocabulary ? plan->tokens.vocabulary : all_know ? largest : 0;
    f->vocabulary = f->vocabulary ? MIN(f->vocabulary, VOCABULARY_MAX) : VOCABULARY_MAX;
    if ((uint64_t)f->pad_token >= f->vocabulary) {
        return fail(error, TW_INVALID,
                    "the pad token is %" PRId64 ", but the vocabulary has the ids 0 to %" PRIu64,
                    f->pad_token, f->vocabulary - 1);
    }
    return TW_OK;
}

tw_status token_feed_open(token_feed *f, const loader_request *request, tw_error *error)
{
    token_plan *plan = &f->plan;
    TRY(read_options(plan, &request->options, error));
    size_t count = plan->weights.count;
    TRY(engine_open(&f->engine, &request->transfer, MAX(thread_cores(), GPU_LANES), error));
    /* Two windows of each source are held. The order must be the same on all hosts. */
    plan->window_bytes =
        clamp(f->engine.host_budget_bytes / 8 / count, WINDOW_MIN_BYTES, WINDOW_MAX_BYTES);
    plan->supplies = calloc(count, sizeof *plan->supplies);
    plan->periods = calloc(count, sizeof *plan->periods);
    f->placed = calloc(count, sizeof *f->placed);
    if (!plan->supplies || !plan->periods || !f->placed) {
        return fail_memory(error);
    }
    for (size_t i = 0; i < count; i++) {
        TRY(weights_blame(&plan->weights, i, open_supply(f, i, &request->options, error), error));
    }
    plan->tokens.field = plan->tokens.mask = NULL;
    return choose_ids(f, error);
}

void token_feed_close(token_feed *f)
{
    token_plan *plan = &f->plan;
    for (size_t i = 0; plan->supplies && f->placed && i < plan->weights.count; i++) {
        supply *s = &plan->supplies[i];
        if (s->state) {
            s->ops->close(s);
        }
        window_cache_close(s->cache);
        passes_close(&s->passes);
        gpu_enter(f->engine.gpu);
        route_close(&f->placed[i].route);
        gpu_leave(f->engine.gpu);
        slicer_free(&f->placed[i].slicer);
        corpus_close(&s->corpus);
    }
    engine_close(&f->engine);
    free(f->placed);
    free(plan->supplies);
    free(plan->periods);
    free((void *)plan->tokens.tokenizer);
    weights_free(&plan->weights);
}
