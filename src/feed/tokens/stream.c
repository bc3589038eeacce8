/* The packings of text that is tokenised on the fly.
 *
 * Threads read and tokenise *chunks* of this rank's documents ahead of need: first those of the
 * work that it has inherited, then its own positions. The packing takes the documents one by one,
 * so nothing depends on the chunks' size.
 *
 * Concatenation goes on from one document to the next, and its begun work is the document that a
 * row ended in. Best fit packs a group of documents with enough tokens for some hundred rows, and
 * gives out those rows in a random order. */
#include "feed/pipeline.h"
#include "feed/tokens/best_fit.h"
#include "feed/tokens/supply.h"

#include <stdlib.h>

#define CHUNK_TEXT_BYTES (128 * KIB)
#define CHUNK_DOCUMENTS_MAX 1024
#define PASS_CHUNKS_MIN 32 /* so that threads share a small source too */

#define GROUP_TOKENS (1 << 21)
#define GROUP_ROWS_MIN 128
#define GROUP_ROWS_MAX 512

/* A stream that gives no token for so long never will. */
#define EMPTY_PASSES_MAX 2

typedef struct stream {
    pipeline pipeline;
    buffer *chunks; /* a slot's parts */
    tw_reader *readers[THREADS_MAX];
    size_t chunk_documents;
    uint64_t end; /* the first place that is not this epoch's */

    /* Of the thread that plans a chunk. */
    size_t planned_work;
    uint64_t planned_in_work;
    uint64_t planned_position;

    /* Of the thread that plans a row. */
    size_t taken_in_chunk;
    uint64_t empty_documents; /* in a row */
    buffer group;             /* the parts of the begun work */
    buffer group_starts;
    fitted_rows rows;
    permutation shuffle;
} stream;

static const begun_work *inherited_work(const supply *s, size_t number)
{
    return number < BUFFER_COUNT(s->start->inherited, begun_work)
               ? &BUFFER_ITEMS(s->start->inherited, begun_work)[number]
               : NULL;
}

static uint64_t place_of_work(const supply *s, const begun_work *work, uint64_t within)
{
    return share_place(&BUFFER_ITEMS(s->start->shares, share)[work->share], (uint32_t)work->rank,
                       work->position + within);
}

/* ---- Chunks ---- */

static tw_status add_document(supply *s, uint64_t place, buffer *parts, tw_error *error)
{
    document_part doc = {.count = PART_WHOLE};
    TRY(supply_item_at(s, place, &doc.document, error));
    supply_add_part(s, doc, parts);
    return TW_OK;
}

/* One document of another rank's is not worth loading its window. */
static tw_status add_inherited(supply *s, const begun_work *work, buffer *parts, tw_error *error)
{
    stream *st = s->state;
    uint64_t place = place_of_work(s, work, st->planned_in_work);
    if (++st->planned_in_work == work->count) {
        st->planned_in_work = 0;
        st->planned_work++;
    }
    if (work->count > 1 || work->share + 1 == BUFFER_COUNT(s->start->shares, share)) {
        return add_document(s, place, parts, error);
    }
    uint64_t document = 0;
    passes_items_at(&s->passes, place, 1, &document);
    document_part doc = {.document = (uint32_t)document, .count = PART_WHOLE};
    buffer_append(parts, &doc, sizeof doc);
    return TW_OK;
}

static tw_status plan_chunk(void *context, size_t slot, bool *ended, tw_error *error)
{
    supply *s = context;
    stream *st = s->state;
    buffer *parts = &st->chunks[slot];
    for (size_t i = 0; i < st->chunk_documents; i++) {
        const begun_work *work = inherited_work(s, st->planned_work);
        if (work) {
            TRY(add_inherited(s, work, parts, error));
            continue;
        }
        uint64_t place = share_place(supply_share(s), s->rank, st->planned_position);
        if (place >= st->end) {
            break;
        }
        TRY(add_document(s, place, parts, error));
        TRY(supply_look_past(s, st->planned_position++, place, error));
    }
    *ended = parts->size == 0;
    return parts->failed ? fail_memory(error) : TW_OK;
}

static tw_status tokenize_chunk(void *context, unsigned worker, size_t slot, tw_error *error)
{
    supply *s = context;
    stream *st = s->state;
    return supply_fetch(s, BUFFER_ITEMS(st->chunks[slot], document_part),
                        BUFFER_COUNT(st->chunks[slot], document_part), &st->readers[worker], error);
}

static void clear_chunk(void *context, size_t slot)
{
    parts_clear(&((stream *)((supply *)context)->state)->chunks[slot]);
}

static const pipeline_ops chunk_ops = {plan_chunk, tokenize_chunk, clear_chunk};

/* Appends the next document to the group. The caller knows that there is one. */
static tw_status take_document(supply *s, uint64_t *length, tw_error *error)
{
    stream *st = s->state;
    size_t slot = 0;
    TRY(pipeline_wait(&st->pipeline, &slot, error));
    document_part *doc = BUFFER_PUSH(&st->group, document_part);
    if (!doc) {
        return fail_memory(error);
    }
    *doc = BUFFER_ITEMS(st->chunks[slot], document_part)[st->taken_in_chunk++];
    documents_retain(doc->holder);
    if (st->taken_in_chunk == BUFFER_COUNT(st->chunks[slot], document_part)) {
        st->taken_in_chunk = 0;
        pipeline_advance(&st->pipeline);
    }
    *length = part_document_length(doc, &s->corpus);
    s->corpus.skipped += !documents_value(doc->holder, doc->slot, VALUE_MAIN).data;
    st->empty_documents = *length > 0 ? 0 : st->empty_documents + 1;
    if (st->empty_documents > MAX(EMPTY_PASSES_MAX * s->items, CHUNK_DOCUMENTS_MAX)) {
        return fail(error, TW_INVALID, "the source has no tokens: its documents are all empty");
    }
    return TW_OK;
}

/* ---- The supply ---- */

static tw_status open_stream(supply *s, tw_error *error)
{
    s->items = s->corpus.count;
    s->row_tokens = s->ops->leaves_room ? 0 : s->length;
    TRY(corpus_cut(&s->corpus, 0, 0, error));
    stream *st = s->state = calloc(1, sizeof *st);
    size_t depth = 2 * (size_t)s->threads + 2;
    if (!st || !(st->chunks = calloc(depth, sizeof *st->chunks))) {
        return fail_memory(error);
    }
    st->chunk_documents =
        clamp(MIN(CHUNK_TEXT_BYTES / s->corpus.mean_bytes, s->items / PASS_CHUNKS_MIN), 1,
              CHUNK_DOCUMENTS_MAX);
    st->pipeline = (pipeline){&chunk_ops, s, depth, s->cancelled};
    return pipeline_open(&st->pipeline, s->threads, error);
}

static void stop_stream(supply *s)
{
    stream *st = s->state;
    pipeline_stop(&st->pipeline);
    parts_clear(&st->group);
    for (size_t i = 0; i < THREADS_MAX; i++) {
        tw_reader_close(st->readers[i]);
        st->readers[i] = NULL;
    }
}

static void close_stream(supply *s)
{
    stream *st = s->state;
    pipeline_close(&st->pipeline);
    for (size_t i = 0; i < st->pipeline.depth; i++) {
        buffer_free(&st->chunks[i]);
    }
    free(st->chunks);
    buffer_free(&st->group);
    buffer_free(&st->group_starts);
    fitted_free(&st->rows);
    free(st);
}

/* After other ranks, an epoch ends with the last pass that any of them had begun. */
static void start_stream(supply *s)
{
    stream *st = s->state;
    st->end = s->repeats ? UINT64_MAX : align_up(MAX(supply_share(s)->frontier, 1), s->items);
    st->planned_work = st->planned_in_work = st->taken_in_chunk = st->empty_documents = 0;
    st->planned_position = s->cursor.taken;
    pipeline_start(&st->pipeline);
}

static int64_t stream_cpu_ns(const supply *s)
{
    return ((const stream *)s->state)->pipeline.cpu_ns;
}

/* Makes the next work the cursor's, and takes its documents: of new work, those of one pass until
 * they have `tokens`. The cursor has no work if the stream has ended. */
static tw_status begin_work(supply *s, uint64_t tokens, tw_error *error)
{
    stream *st = s->state;
    supply_cursor *at = &s->cursor;
    const begun_work *inherited = inherited_work(s, at->inherited_taken);
    begun_work work = {BUFFER_COUNT(s->start->shares, share) - 1, s->rank, at->taken, .stride = 1};
    work = inherited ? *inherited : work;
    uint64_t end = MIN(st->end, align_up(place_of_work(s, &work, 0) + 1, s->items));
    parts_clear(&st->group);
    buffer_clear(&st->group_starts);
    uint64_t count = 0;
    for (uint64_t sum = 0, length = 0;; sum += length, count++) {
        buffer_append(&st->group_starts, &sum, sizeof sum);
        if (inherited ? count == work.count
                      : sum >= tokens || place_of_work(s, &work, count) >= end) {
            break;
        }
        TRY(take_document(s, &length, error));
    }
    at->inherited_taken += inherited != NULL;
    at->taken += inherited ? 0 : count;
    at->begun = work;
    at->begun.count = count;
    return st->group_starts.failed ? fail_memory(error) : TW_OK;
}

static void add_part(const stream *st, size_t member, uint64_t first, uint64_t count, buffer *parts)
{
    document_part *doc = BUFFER_PUSH(parts, document_part);
    if (doc) {
        *doc = BUFFER_ITEMS(st->group, document_part)[member];
        doc->first = first;
        doc->count = (uint32_t)count;
        documents_retain(doc->holder);
    }
}

/* Work may start with empty documents, so its tokens are all in its last one. */
static tw_status plan_concatenated(supply *s, uint64_t place, buffer *parts, tw_error *error)
{
    stream *st = s->state;
    begun_work *work = &s->cursor.begun;
    uint64_t room = s->length;
    while (room > 0) {
        if (work->count == 0) {
            TRY(begin_work(s, 1, error));
        }
        if (work->count == 0) {
            break;
        }
        const uint64_t *last = BUFFER_ITEMS(st->group_starts, uint64_t) + work->count - 1;
        uint64_t length = last[1] - last[0];
        uint64_t count = MIN(length - MIN(work->next, length), room);
        if (count > 0) {
            add_part(st, work->count - 1, work->next, count, parts);
        }
        room -= count;
        work->next += count;
        work->count = work->next < length ? work->count : 0;
    }
    s->has_ended = room == s->length;
    return TW_OK;
}

static tw_status begin_group(supply *s, tw_error *error)
{
    stream *st = s->state;
    const begun_work *work = &s->cursor.begun;
    TRY(begin_work(s, s->length * clamp(GROUP_TOKENS / s->length, GROUP_ROWS_MIN, GROUP_ROWS_MAX),
                   error));
    s->has_ended = work->count == 0;
    fitted_free(&st->rows);
    TRY(best_fit(&st->rows, BUFFER_ITEMS(st->group_starts, uint64_t), 0, (uint32_t)work->count,
                 s->length, error));
    permutation_init(&st->shuffle, s->passes.shuffles ? fitted_count(&st->rows) : 0,
                     mix64(s->passes.seed + place_of_work(s, work, 0)) + 1);
    return TW_OK;
}

static tw_status plan_fitted(supply *s, uint64_t place, buffer *parts, tw_error *error)
{
    stream *st = s->state;
    begun_work *work = &s->cursor.begun;
    while (work->count == 0 || work->next >= fitted_count(&st->rows)) {
        TRY(begin_group(s, error));
        if (s->has_ended) {
            return TW_OK;
        }
    }
    uint64_t row = work->next;
    size_t count = 0;
    const fitted_part *fitted = fitted_row(
        &st->rows, row < st->shuffle.size ? permutation_at(&st->shuffle, row) : row, &count);
    for (size_t i = 0; i < count; i++) {
        const uint64_t *start = &BUFFER_ITEMS(st->group_starts, uint64_t)[fitted[i].document];
        uint64_t first = (uint64_t)fitted[i].part * s->length;
        add_part(st, fitted[i].document, first, MIN(start[1] - start[0] - first, s->length), parts);
    }
    work->next += work->stride;
    work->count = work->next < fitted_count(&st->rows) ? work->count : 0;
    return TW_OK;
}

const packing_ops concatenated_stream = {
    .is_stream = true,
    .open = open_stream,
    .close = close_stream,
    .start = start_stream,
    .stop = stop_stream,
    .plan_row = plan_concatenated,
    .cpu_ns = stream_cpu_ns,
};

const packing_ops fitted_stream = {
    .is_stream = true,
    .leaves_room = true,
    .open = open_stream,
    .close = close_stream,
    .start = start_stream,
    .stop = stop_stream,
    .plan_row = plan_fitted,
    .cpu_ns = stream_cpu_ns,
};
