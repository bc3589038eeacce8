/* The packings whose rows every rank can compute.
 *
 * Padded rows are the documents themselves. Best fit packs each block once, and its rows are then
 * shuffled like any samples. Concatenation lays the documents of all passes end to end, and cuts
 * that into rows. A window has the rows that start in it, and shuffles them, so that the rows of a
 * long document do not follow each other. */
#include "base/interrupt.h"
#include "feed/tokens/best_fit.h"
#include "feed/tokens/supply.h"

#include <stdlib.h>

#define BLOCK_TOKENS (1 << 20)
#define BLOCK_LEAST_TOKENS (1 << 16)

/* Best fit leaves about half a row empty in each block. */
#define FIT_BLOCK_TOKENS (1 << 22)
#define FIT_BLOCK_ROWS_MIN 256
#define FIT_BLOCK_ROWS_MAX 1024

#define INDEX_DOCUMENTS 4096
#define ROW_DOCUMENTS 4 /* whose lengths are prefetched */

static uint64_t total_tokens(const corpus *c)
{
    return c->token_starts[c->count];
}

/* ---- Padding ---- */

static tw_status open_padded(supply *s, tw_error *error)
{
    const corpus *c = &s->corpus;
    s->items = c->count;
    uint64_t kept = 0;
    for (uint32_t i = 0; c->token_starts && i < c->count; i++) {
        kept += MIN(corpus_length(c, i), s->length);
    }
    s->row_tokens = (double)kept / (double)c->count;
    return corpus_cut(&s->corpus, BLOCK_TOKENS, BLOCK_LEAST_TOKENS, error);
}

static tw_status plan_padded(supply *s, uint64_t place, buffer *parts, tw_error *error)
{
    document_part doc = {.count = PART_WHOLE};
    TRY(supply_item_at(s, place, &doc.document, error));
    supply_add_part(s, doc, parts);
    return supply_look_past(s, s->cursor.taken, place, error);
}

const packing_ops padded_rows = {
    .leaves_room = true,
    .open = open_padded,
    .plan_row = plan_padded,
};

/* ---- Best fit ---- */

typedef struct fitting {
    fitted_rows rows;
    uint64_t block_starts[]; /* in rows */
} fitting;

static tw_status open_fitted(supply *s, tw_error *error)
{
    corpus *c = &s->corpus;
    uint64_t block_tokens =
        s->length * clamp(FIT_BLOCK_TOKENS / s->length, FIT_BLOCK_ROWS_MIN, FIT_BLOCK_ROWS_MAX);
    TRY(corpus_cut(c, block_tokens, block_tokens, error));
    fitting *f = s->state = calloc(1, sizeof *f + c->block_starts.size);
    if (!f) {
        return fail_memory(error);
    }
    for (uint32_t block = 0; block < corpus_blocks(c); block++) {
        uint32_t first = (uint32_t)corpus_block_start(c, block);
        uint32_t count = (uint32_t)corpus_block_start(c, block + 1) - first;
        if (interrupt_is_asked()) {
            return fail_cancelled(error);
        }
        TRY(best_fit(&f->rows, c->token_starts + first, first, count, s->length, error));
        f->block_starts[block + 1] = fitted_count(&f->rows);
    }
    s->passes.block_starts = f->block_starts;
    s->items = fitted_count(&f->rows);
    s->row_tokens = (double)total_tokens(c) / (double)s->items;
    return TW_OK;
}

static void close_fitted(supply *s)
{
    fitted_free(&((fitting *)s->state)->rows);
    free(s->state);
}

static tw_status plan_fitted(supply *s, uint64_t place, buffer *parts, tw_error *error)
{
    uint32_t row = 0;
    size_t count = 0;
    TRY(supply_item_at(s, place, &row, error));
    const fitted_part *fitted = fitted_row(&((fitting *)s->state)->rows, row, &count);
    for (size_t i = 0; i < count; i++) {
        __builtin_prefetch(&s->corpus.token_starts[fitted[i].document]);
    }
    for (size_t i = 0; i < count; i++) {
        uint64_t first = (uint64_t)fitted[i].part * s->length;
        uint64_t rest = corpus_length(&s->corpus, fitted[i].document) - first;
        supply_add_part(s,
                        (document_part){.document = fitted[i].document,
                                        .first = first,
                                        .count = (uint32_t)MIN(rest, s->length)},
                        parts);
    }
    return supply_look_past(s, s->cursor.taken, place, error);
}

const packing_ops fitted_rows_in_order = {
    .needs_lengths = true,
    .leaves_room = true,
    .open = open_fitted,
    .close = close_fitted,
    .plan_row = plan_fitted,
};

/* ---- Concatenation ---- */

typedef struct __attribute__((packed)) row_start {
    uint32_t document; /* its place in the window */
    uint64_t token;    /* in that document */
} row_start;

typedef struct concatenation {
    /* The latest window. Rows count on from one pass into the next. */
    pass_window window;
    uint64_t first_row;
    uint64_t end_row;
    permutation shuffle;
    buffer row_starts;
    buffer order; /* of its documents, a uint32_t each */

    uint64_t pass;           /* of `block_tokens`, plus 1 */
    uint64_t block_tokens[]; /* the token at which each block starts in that pass, and the end */
} concatenation;

static tw_status open_concatenated(supply *s, tw_error *error)
{
    corpus *c = &s->corpus;
    TRY(corpus_cut(c, BLOCK_TOKENS, BLOCK_LEAST_TOKENS, error));
    s->items = divide_up(total_tokens(c), s->length);
    s->row_tokens = s->length;
    s->state = calloc(1, sizeof(concatenation) + c->block_starts.size);
    return s->state ? TW_OK : fail_memory(error);
}

static void close_concatenated(supply *s)
{
    buffer_free(&((concatenation *)s->state)->row_starts);
    buffer_free(&((concatenation *)s->state)->order);
    free(s->state);
}

static void start_concatenated(supply *s)
{
    concatenation *cat = s->state;
    cat->pass = cat->first_row = cat->end_row = 0;
}

static void sum_blocks(supply *s, concatenation *cat, uint64_t pass)
{
    const corpus *c = &s->corpus;
    const uint64_t *blocks = passes_blocks(&s->passes, pass)->blocks;
    for (uint32_t i = 0; cat->pass != pass + 1 && i < corpus_blocks(c); i++) {
        cat->block_tokens[i + 1] = cat->block_tokens[i] +
                                   c->token_starts[corpus_block_start(c, blocks[i] + 1)] -
                                   c->token_starts[corpus_block_start(c, blocks[i])];
    }
    cat->pass = pass + 1;
}

/* Notes where each row of the window starts. `token` is where the window does. */
static tw_status index_rows(supply *s, concatenation *cat, uint64_t token, tw_error *error)
{
    const corpus *c = &s->corpus;
    const pass_window *w = &cat->window;
    buffer_clear(&cat->row_starts);
    row_start *start =
        buffer_extend(&cat->row_starts, (cat->end_row - cat->first_row) * sizeof *start);
    buffer_clear(&cat->order);
    uint32_t *listed = buffer_extend(&cat->order, (w->end - w->first) * sizeof *listed);
    if (!start || !listed) {
        return fail_memory(error);
    }
    uint64_t next = cat->first_row * s->length;
    for (uint64_t at = 0; at < w->end - w->first; at += INDEX_DOCUMENTS) {
        uint64_t numbers[INDEX_DOCUMENTS];
        uint64_t lengths[INDEX_DOCUMENTS];
        size_t count = MIN(w->end - w->first - at, INDEX_DOCUMENTS);
        if (interrupt_is_asked()) {
            return fail_cancelled(error);
        }
        passes_items_at(&s->passes, w->pass * c->count + w->first + at, count, numbers);
        /* In a loop of their own, the cache misses overlap. */
        for (size_t i = 0; i < count; i++) {
            lengths[i] = corpus_length(c, numbers[i]);
            listed[at + i] = (uint32_t)numbers[i];
        }
        for (size_t i = 0; i < count; token += lengths[i++]) {
            for (; next < token + lengths[i]; next += s->length) {
                *start++ = (row_start){(uint32_t)(at + i), next - token};
            }
        }
    }
    return TW_OK;
}

static tw_status enter_window(supply *s, concatenation *cat, uint64_t row, tw_error *error)
{
    const corpus *c = &s->corpus;
    uint64_t pass = row * s->length / total_tokens(c);
    uint64_t base = pass * total_tokens(c);
    sum_blocks(s, cat, pass);
    size_t block = find_last_start(cat->block_tokens, corpus_blocks(c), row * s->length - base);
    cat->window = *passes_window(&s->passes, pass, (uint32_t)block);
    uint64_t first = base + cat->block_tokens[cat->window.first_block];
    cat->first_row = divide_up(first, s->length);
    cat->end_row = divide_up(base + cat->block_tokens[cat->window.end_block], s->length);
    /* An epoch's last row has the padding, and stays last. */
    uint64_t shuffled = cat->end_row - cat->first_row - (!s->repeats && cat->end_row == s->items);
    permutation_init(&cat->shuffle, s->passes.shuffles ? shuffled : 0,
                     mix64(s->passes.seed + cat->first_row) + 1);
    return index_rows(s, cat, first, error);
}

/* The document at a place of the window, or past its end. */
static uint32_t document_at(supply *s, const concatenation *cat, uint64_t place)
{
    uint64_t within = place - cat->window.pass * s->corpus.count - cat->window.first;
    uint64_t document = 0;
    if (within < BUFFER_COUNT(cat->order, uint32_t)) {
        return BUFFER_ITEMS(cat->order, uint32_t)[within];
    }
    passes_items_at(&s->passes, place, 1, &document);
    return (uint32_t)document;
}

/* Appends the parts of a row that starts at a token of the document at `place`. */
static tw_status add_parts(supply *s, uint64_t place, uint64_t token, buffer *parts,
                           tw_error *error)
{
    const corpus *c = &s->corpus;
    for (uint64_t ahead = 0; ahead < ROW_DOCUMENTS; ahead++) {
        __builtin_prefetch(&c->token_starts[document_at(s, s->state, place + ahead)]);
    }
    for (uint64_t room = s->length; room > 0 && (s->repeats || place < c->count);
         place++, token = 0) {
        document_part doc = {.document = document_at(s, s->state, place), .first = token};
        doc.count = (uint32_t)MIN(corpus_length(c, doc.document) - token, room);
        room -= doc.count;
        if (doc.count > 0 && !supply_add_part(s, doc, parts)) {
            TRY(supply_item_at(s, place, &doc.document, error));
            supply_add_part(s, doc, parts);
        }
    }
    return TW_OK;
}

static tw_status plan_concatenated(supply *s, uint64_t row, buffer *parts, tw_error *error)
{
    concatenation *cat = s->state;
    if (row < cat->first_row || row >= cat->end_row) {
        TRY(enter_window(s, cat, row, error));
    }
    if (s->cache) {
        TRY(window_cache_hold(s->cache, &s->passes, cat->window, error));
    }
    uint64_t index = row - cat->first_row;
    index = index < cat->shuffle.size ? permutation_at(&cat->shuffle, index) : index;
    row_start start = BUFFER_ITEMS(cat->row_starts, row_start)[index];
    uint64_t base = cat->window.pass * s->corpus.count;
    TRY(add_parts(s, base + cat->window.first + start.document, start.token, parts, error));
    return supply_look_ahead(s, s->cursor.taken, cat->first_row, cat->end_row,
                             base + cat->window.end, error);
}

const packing_ops concatenated_rows = {
    .needs_lengths = true,
    .open = open_concatenated,
    .close = close_concatenated,
    .start = start_concatenated,
    .plan_row = plan_concatenated,
};
