#include "feed/tokens/stage.h"

#include "gpu/expand.h"

static tw_status blame_part(const token_feed *f, uint32_t source, const document_part *doc,
                            tw_status status, tw_error *error)
{
    status = corpus_blame(&f->plan.supplies[source].corpus, doc->document, status, error);
    return weights_blame(&f->plan.weights, source, status, error);
}

tw_status stage_fail_id(const assembler *a, const token_job *job, uint32_t at, int64_t id,
                        tw_error *error)
{
    uint32_t length = a->feed->plan.tokens.length;
    const planned_row *row = &BUFFER_ITEMS(job->rows, planned_row)[at / length];
    const document_part *doc = row_parts(job, row);
    for (at %= length; at >= doc->count; doc++) {
        at -= doc->count;
    }
    fail_token_id(doc->first + at, id, a->feed->vocabulary, error);
    return blame_part(a->feed, row->source, doc, TW_CORRUPT, error);
}

/* Gives the offset of room for `count` tokens. */
static size_t reserve(assembler *a, size_t count, size_t width)
{
    size_t at = (a->staged.size + width - 1) & ~(width - 1);
    buffer_extend(&a->staged, at - a->staged.size + count * width);
    return at;
}

static void add_run(assembler *a, expand_run run)
{
    buffer_append(&a->runs, &run, sizeof run);
}

static void add_segment(assembler *a, uint32_t start, uint32_t count)
{
    buffer_append(&a->edges, &start, sizeof start);
    a->longest = MAX(a->longest, count);
}

/* Gives a part of unknown length that of its document, or of a row. */
static void settle_count(const assembler *a, token_job *job, document_part *doc, uint64_t length)
{
    if (doc->count == PART_WHOLE) {
        doc->count = (uint32_t)MIN(length, a->feed->plan.tokens.length);
        job->truncated_tokens += length - doc->count;
    }
}

static tw_status check_within(const document_part *doc, uint64_t length, tw_error *error)
{
    if (doc->first + doc->count > length) {
        return fail(error, TW_CHANGED, "the document is shorter than when it was measured");
    }
    return TW_OK;
}

/* ---- Tokens in place ---- */

static tw_status stage_in_place(assembler *a, token_job *job, uint32_t source, document_part *doc,
                                uint32_t start, tw_error *error)
{
    const corpus *c = &a->feed->plan.supplies[source].corpus;
    size_t width = c->kind & SEGMENT_WIDTH;
    file_place place;
    uint64_t length = 0;
    TRY(corpus_locate(c, doc->document, &place, &length, error));
    settle_count(a, job, doc, length);
    if (doc->count == 0) {
        return TW_OK;
    }
    size_t at = reserve(a, doc->count, width);
    add_run(a, (expand_run){start, 0, (unsigned)at, c->kind});
    return slicer_add_ranges(&a->feed->placed[source].slicer, place.object,
                             place.offset + doc->first * width, doc->count * width, at,
                             &a->ranges[source], error);
}

/* ---- Tokens in host memory ---- */

/* Returns the bits of all the ids together. The compiler vectorises it once `kind` is a constant.
 */
static inline __attribute__((always_inline)) uint64_t
narrow_kind(const char *tokens, unsigned kind, size_t count, uint16_t *restrict to)
{
    uint64_t bits = 0;
    for (size_t i = 0; i < count; i++) {
        uint64_t id = (uint64_t)expand_token(tokens + i * (kind & SEGMENT_WIDTH), kind, 0);
        to[i] = (uint16_t)id;
        bits |= id;
    }
    return bits;
}

static uint64_t narrow(const char *tokens, unsigned kind, size_t count, uint16_t *to)
{
    switch (kind & SEGMENT_WIDTH) {
    case 4:
        return narrow_kind(tokens, 4, count, to);
    case 8:
        return narrow_kind(tokens, 8, count, to);
    default:
        return UINT64_MAX;
    }
}

/* Copies tokens to `staged` in the fewest bytes that hold them, and gives their run. */
static expand_run copy_tokens(assembler *a, const char *tokens, unsigned kind, size_t count)
{
    size_t before = a->staged.size;
    size_t at = reserve(a, count, sizeof(uint16_t));
    if (a->staged.failed) {
        return (expand_run){0};
    }
    uint64_t bits = narrow(tokens, kind, count, (uint16_t *)(void *)(a->staged.data + at));
    if (bits <= UINT16_MAX) {
        return (expand_run){.source = (unsigned)at, .kind = sizeof(uint16_t)};
    }
    bool halves = (kind & SEGMENT_WIDTH) == sizeof(int64_t) && bits <= UINT32_MAX;
    size_t width = halves ? sizeof(uint32_t) : kind & SEGMENT_WIDTH;
    a->staged.size = before;
    at = reserve(a, count, width);
    for (size_t i = 0; halves && !a->staged.failed && i < count; i++) {
        memcpy(a->staged.data + at + i * sizeof(uint32_t), tokens + i * sizeof(int64_t),
               sizeof(uint32_t));
    }
    if (!halves && !a->staged.failed) {
        memcpy(a->staged.data + at, tokens, count * width);
    }
    return (expand_run){.source = (unsigned)at, .kind = halves ? sizeof(uint32_t) : kind};
}

static void note_copy(assembler *a, size_t first)
{
    size_t count = BUFFER_COUNT(a->copies, range);
    range *last = count > 0 ? &BUFFER_ITEMS(a->copies, range)[count - 1] : NULL;
    if (last && last->offset + last->size == first && last->size < GIB) {
        last->size = (uint32_t)(a->staged.size - last->offset);
    } else {
        ranges_add_copy(&a->copies, first, first, a->staged.size - first);
    }
}

/* Divides a part's run wherever its mask changes. */
static tw_status add_masked_runs(assembler *a, const corpus *c, const document_part *doc,
                                 expand_run whole, tw_error *error)
{
    buffer_clear(&a->learned);
    uint8_t *learned = buffer_extend(&a->learned, doc->count);
    TRY(learned ? part_read_mask(doc, c, learned, error) : fail_memory(error));
    for (unsigned i = 0; i < doc->count; i++) {
        if (i == 0 || learned[i] != learned[i - 1]) {
            add_run(a, (expand_run){whole.start + i, i,
                                    whole.source + i * (whole.kind & SEGMENT_WIDTH),
                                    whole.kind | (learned[i] ? 0 : SEGMENT_UNLEARNED)});
        }
    }
    return TW_OK;
}

static tw_status stage_from_host(assembler *a, token_job *job, uint32_t source, document_part *doc,
                                 uint32_t start, tw_error *error)
{
    corpus *c = &a->feed->plan.supplies[source].corpus;
    tw_value tokens = documents_value(doc->holder, doc->slot, VALUE_MAIN);
    uint64_t length = part_document_length(doc, c);
    if (!tokens.data && !c->token_starts) {
        c->skipped++;
    }
    settle_count(a, job, doc, length);
    TRY(check_within(doc, length, error));
    if (doc->count == 0) {
        return TW_OK;
    }
    unsigned kind = documents_kind(doc->holder, c);
    size_t before = a->staged.size;
    expand_run run = copy_tokens(a, (const char *)tokens.data + doc->first * (kind & SEGMENT_WIDTH),
                                 kind, doc->count);
    run.start = start;
    note_copy(a, before);
    if (documents_value(doc->holder, doc->slot, VALUE_MASK).data) {
        return add_masked_runs(a, c, doc, run, error);
    }
    add_run(a, run);
    return TW_OK;
}

/* ---- Rows ---- */

static tw_status stage_row(assembler *a, token_job *job, const planned_row *row, uint32_t start,
                           tw_error *error)
{
    const token_feed *f = a->feed;
    uint32_t end = start + f->plan.tokens.length;
    document_part *doc = row_parts(job, row);
    for (uint32_t i = row->first_part; i < row->end_part; i++, doc++) {
        tw_status status = doc->holder ? stage_from_host(a, job, row->source, doc, start, error)
                                       : stage_in_place(a, job, row->source, doc, start, error);
        if (status != TW_OK) {
            return doc->holder ? blame_part(f, row->source, doc, status, error)
                               : weights_blame(&f->plan.weights, row->source, status, error);
        }
        if (doc->count > 0) {
            add_segment(a, start, doc->count);
        }
        start += doc->count;
        job->tokens[row->source] += doc->count;
    }
    if (start < end) {
        add_segment(a, start, end - start);
        add_run(a, (expand_run){start});
    }
    return TW_OK;
}

static tw_status fetch_source(assembler *a, token_job *job, uint32_t source, tw_error *error)
{
    supply *s = &a->feed->plan.supplies[source];
    document_part *parts = BUFFER_ITEMS(job->parts[source], document_part);
    size_t count = BUFFER_COUNT(job->parts[source], document_part);
    buffer_clear(&a->ranges[source]);
    job->tokens[source] = 0;
    return a->feed->placed[source].is_used
               ? TW_OK
               : supply_fetch(s, parts, count, &a->readers[source], error);
}

tw_status stage_rows(assembler *a, token_job *job, tw_error *error)
{
    const token_plan *plan = &a->feed->plan;
    buffer *own[] = {&a->staged, &a->copies, &a->runs, &a->edges};
    for (size_t i = 0; i < COUNT_OF(own); i++) {
        buffer_clear(own[i]);
    }
    a->longest = 0;
    job->truncated_tokens = 0;
    for (uint32_t i = 0; i < plan->weights.count; i++) {
        TRY(weights_blame(&plan->weights, i, fetch_source(a, job, i, error), error));
    }
    uint32_t start = 0;
    for (size_t i = 0; i < BUFFER_COUNT(job->rows, planned_row); i++) {
        TRY(stage_row(a, job, &BUFFER_ITEMS(job->rows, planned_row)[i], start, error));
        start += plan->tokens.length;
    }
    add_segment(a, start, 0);
    add_run(a, (expand_run){start});
    bool failed = false;
    for (size_t i = 0; i < COUNT_OF(own); i++) {
        failed |= own[i]->failed;
    }
    return failed ? fail_memory(error) : TW_OK;
}
