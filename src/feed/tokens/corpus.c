#include "feed/tokens/corpus.h"

#include "base/crc32c.h"
#include "base/interrupt.h"
#include "feed/scan/reader.h"
#include "gpu/expand.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>

#define TEXT_BLOCK_BYTES (2 * MIB)
#define TEXT_BLOCK_LEAST_BYTES (128 * KIB)

/* Bounds the lists of a block of empty documents. */
#define BLOCK_DOCUMENTS_MAX (1 << 20)

/* The mask that a chat template gives. */
#define ASSISTANT "assistant"

/* Where the options name no field, the first of these that the source has is read. */
static const char *const text_names[] = {"text", "txt", "messages", "content", IDS_FIELD, NULL};
static const char *const token_names[] = {IDS_FIELD, "tokens", "text", "txt", "messages", NULL};

static uint32_t digest_of(const char *text)
{
    return text ? crc32c(text, strlen(text)) : 0;
}

static const tw_source_field *find_field(const corpus *c, const char *name)
{
    const source_field *f = source_find_field(c->source, slice_of(name));
    return f ? &f->shown : NULL;
}

static tw_status fail_no_field(const corpus *c, const char *name, tw_error *error)
{
    buffer names = {0};
    const tw_source_field *f = NULL;
    for (uint32_t i = 0; (f = tw_source_get_field(c->source, i)); i++) {
        buffer_printf(&names, "%s\"%s\"", i > 0 ? ", " : "", f->name);
    }
    error_set(error, TW_INVALID, "%s has no field \"%s\"; its fields are %s",
              c->source->table->address, name, buffer_text(&names));
    buffer_free(&names);
    return TW_INVALID;
}

/* As in gpu/expand.h, or 0 unless the field is a run of whole numbers. */
static unsigned kind_of(const tw_source_field *f)
{
    bool is_run =
        f->kind == TW_KIND_LIST ? f->rank == 0 : f->kind == TW_KIND_NUMBER && f->rank == 1;
    const dtype *type = is_run ? dtype_named(f->dtype) : NULL;
    if (!type || !strchr("iub", type->kind)) {
        return 0;
    }
    return type->bytes | (type->kind == 'i' ? SEGMENT_SIGNED : 0);
}

/* Takes tokens that tw_prepare has made, unless the options ask for some other field. */
static tw_status find_prepared(corpus *c, tw_error *error)
{
    const tw_tokens_options *o = c->options;
    const tw_source_field *ids = find_field(c, IDS_FIELD);
    json_t *origin = ids && ids->origin ? json_loads(ids->origin, 0, NULL) : NULL;
    const char *from = NULL;
    const char *tokenizer = NULL;
    json_int_t vocabulary = 0;
    json_int_t pad_token = -1;
    if (json_unpack(origin, "{ss ss sI sI}", "field", &from, "tokenizer", &tokenizer, "vocabulary",
                    &vocabulary, "pad_token", &pad_token) == 0 &&
        (!o->field || strcmp(o->field, from) == 0 || strcmp(o->field, IDS_FIELD) == 0)) {
        c->fields[VALUE_MAIN] = ids;
        c->fields[VALUE_MASK] = find_field(c, MASK_FIELD);
        c->vocabulary = (uint64_t)MAX(vocabulary, 0);
        c->pad_token = pad_token;
        c->tokenizer = digest_of(tokenizer);
    }
    json_decref(origin);
    if (c->tokenizer && o->tokenizer && c->tokenizer != digest_of(o->tokenizer)) {
        return fail(error, TW_INVALID,
                    "%s was prepared with another tokenizer or end token; prepare it again, or "
                    "give no tokenizer",
                    c->source->table->address);
    }
    return TW_OK;
}

static tw_status choose_main(corpus *c, tw_error *error)
{
    const tw_tokens_options *o = c->options;
    const char *const *names = o->tokenize ? text_names : token_names;
    names = o->field ? (const char *const[]){o->field, NULL} : names;
    for (size_t i = 0; names[i] && !c->fields[VALUE_MAIN]; i++) {
        c->fields[VALUE_MAIN] = find_field(c, names[i]);
    }
    /* Token files have one field, whose name is not the user's choice. */
    if (!c->fields[VALUE_MAIN] && c->source->shown.fields == 1 && c->source->table->has_cells) {
        c->fields[VALUE_MAIN] = find_field(c, IDS_FIELD);
    }
    const tw_source_field *f = c->fields[VALUE_MAIN];
    if (!f) {
        return fail_no_field(c, names[0], error);
    }
    c->kind = kind_of(f);
    c->is_text = f->kind != TW_KIND_LIST && f->kind != TW_KIND_NUMBER;
    if (c->is_text && !o->tokenize) {
        return fail(error, TW_INVALID, "the field \"%s\" is %s, and needs a tokenizer", f->name,
                    f->type);
    }
    if (!c->is_text && !c->kind) {
        return fail(error, TW_INVALID,
                    "the field \"%s\" is %s; expected text, or a list of whole numbers", f->name,
                    f->type);
    }
    c->tokenizer = c->is_text ? digest_of(o->tokenizer) : c->tokenizer;
    return TW_OK;
}

static tw_status choose_mask(corpus *c, tw_error *error)
{
    const char *name = c->options->mask;
    bool is_turns = name && strcmp(name, ASSISTANT) == 0;
    if (name && c->is_text) {
        return is_turns ? TW_OK
                        : fail(error, TW_INVALID,
                               "the mask \"%s\" is a field, which needs given tokens; the mask of "
                               "a conversation is \"" ASSISTANT "\"",
                               name);
    }
    const tw_source_field *f = name ? find_field(c, name) : NULL;
    f = c->fields[VALUE_MASK] = f ? f : c->fields[VALUE_MASK];
    if (name && !f) {
        return fail_no_field(c, name, error);
    }
    c->mask_kind = f ? kind_of(f) : 0;
    c->mask_is_labels = f && strcmp(f->name, "labels") == 0;
    if (f && !c->mask_kind) {
        return fail(error, TW_INVALID, "the mask \"%s\" is %s; expected a list of 0 and 1", f->name,
                    f->type);
    }
    return TW_OK;
}

static tw_status choose_extras(corpus *c, const char *const *names, tw_error *error)
{
    for (c->values = VALUE_EXTRA; names && *names; names++) {
        const tw_source_field *f = find_field(c, *names);
        if (!f) {
            return fail_no_field(c, *names, error);
        }
        if (f == c->fields[VALUE_MAIN] || f == c->fields[VALUE_MASK]) {
            continue;
        }
        if (c->options->pack != TW_PACK_NONE || f->kind != TW_KIND_NUMBER ||
            c->values == VALUES_MAX || strcmp(f->name, "labels") == 0) {
            return fail(error, TW_INVALID,
                        "the field \"%s\" cannot go with tokens. Only rows that are not packed "
                        "take other fields: up to %d numbers, none of them named \"labels\"",
                        f->name, TW_FIELDS_MAX);
        }
        c->fields[c->values++] = f;
    }
    return TW_OK;
}

tw_status corpus_open(corpus *c, tw_source *source, const tw_tokens_options *options,
                      const char *const *extras, bool shuffles, tw_error *error)
{
    scan_table *t = source->table;
    c->source = source_retain(source);
    c->options = options;
    c->count = source->count;
    c->pad_token = -1;
    c->skips_corrupt = options->skip_corrupt || t->options.skip_corrupt;
    c->has_row_groups = !t->has_cells;
    c->is_sorted_apart = c->has_row_groups && source->is_reordered && shuffles;
    c->is_remote = t->dataset->ops->is_remote;
    if (c->count == 0 || c->count >= UINT32_MAX) {
        return fail(error, TW_INVALID, "%s: the source is %s: it has %" PRIu64 " documents",
                    t->address, c->count ? "too large for one part of a mix" : "empty", c->count);
    }
    TRY(table_enter(t, error));
    TRY(find_prepared(c, error));
    TRY(choose_main(c, error));
    TRY(choose_mask(c, error));
    TRY(choose_extras(c, extras, error));
    const source_field *main_field =
        source_find_field(source, slice_of(c->fields[VALUE_MAIN]->name));
    c->cell = main_field->number;
    c->has_cells = t->has_cells && !main_field->joined;
    c->mean_bytes = 1;
    for (unsigned v = 0; v < c->values; v++) {
        const source_field *f =
            c->fields[v] ? source_find_field(source, slice_of(c->fields[v]->name)) : NULL;
        c->mean_bytes += (f ? f->field->bytes / t->rows : 0) + 2 * sizeof(uint64_t);
    }
    bool is_chat = c->is_text && (options->mask || main_field->shown.kind == TW_KIND_JSON);
    c->digest = mix64(mix64(source->digest + digest_of(main_field->shown.name)) +
                      (is_chat ? digest_of(options->chat_template) : 0));
    return TW_OK;
}

void corpus_close(corpus *c)
{
    tw_source_close(c->source);
    free(c->token_starts);
    buffer_free(&c->run_starts);
    buffer_free(&c->run_places);
    buffer_free(&c->block_starts);
    buffer_free(&c->chain_starts);
}

tw_status corpus_check_alike(const corpus *c, const corpus *other, tw_error *error)
{
    if (c->tokenizer && other->tokenizer && c->tokenizer != other->tokenizer) {
        return fail(error, TW_INVALID, "it has the ids of another tokenizer than %s has",
                    other->source->table->address);
    }
    for (unsigned v = VALUE_EXTRA; v < MAX(c->values, other->values); v++) {
        const tw_source_field *ours = c->fields[v];
        const tw_source_field *theirs = other->fields[v];
        if (!ours || !theirs || strcmp(ours->type, theirs->type) != 0) {
            return fail(error, TW_INVALID, "its field \"%s\" has another type than that of %s",
                        (ours ? ours : theirs)->name, other->source->table->address);
        }
    }
    return TW_OK;
}

tw_status corpus_locate(const corpus *c, uint32_t document, file_place *place, uint64_t *length,
                        tw_error *error)
{
    uint64_t width = c->kind & SEGMENT_WIDTH;
    if (c->token_starts) {
        const uint64_t *starts = BUFFER_ITEMS(c->run_starts, uint64_t);
        size_t run = find_last_start(starts, BUFFER_COUNT(c->run_starts, uint64_t), document);
        *place = BUFFER_ITEMS(c->run_places, file_place)[run];
        place->offset += (c->token_starts[document] - c->token_starts[starts[run]]) * width;
        *length = corpus_length(c, document);
        return TW_OK;
    }
    cell found;
    TRY(source_find_cell(c->source, document, c->cell, &place->object, &found, error));
    place->offset = found.offset;
    *length = found.size / width;
    return TW_OK;
}

uint64_t corpus_number_bytes(const corpus *c, unsigned value)
{
    return array_bytes(
        &source_find_field(c->source, slice_of(c->fields[value]->name))->field->type);
}

void corpus_field_names(const corpus *c, const char *names[VALUES_MAX + 1])
{
    for (unsigned v = 0; v < c->values; v++) {
        if (c->fields[v]) {
            *names++ = c->fields[v]->name;
        }
    }
    *names = NULL;
}

/* A selection that is read in its own order jumps about, and so keeps the reader's usual cache. */
tw_status corpus_open_reader(const corpus *c, uint64_t cache_bytes, tw_reader **reader,
                             tw_error *error)
{
    const char *names[VALUES_MAX + 1];
    corpus_field_names(c, names);
    interrupter stop = interrupt_watch((interrupter){0});
    interrupt_watch(stop);
    tw_source_options options = {sizeof options, .interrupted = stop.asked,
                                 .context = stop.context};
    TRY(tw_reader_open(c->source, names, &options, reader, error));
    if (!c->source->is_reordered || c->is_sorted_apart) {
        reader_set_cache(*reader, cache_bytes);
    }
    if (c->skips_corrupt) {
        reader_skip_bad_rows(*reader);
    }
    return TW_OK;
}

/* ---- Blocks ---- */

void corpus_list_groups(const corpus *c, buffer *starts)
{
    bool follows_files = !c->source->is_reordered || c->is_sorted_apart;
    uint64_t latest = 0;
    buffer_append(starts, &latest, sizeof latest);
    for (uint64_t group = 1; follows_files && group < source_blocks(c->source); group++) {
        uint64_t start = source_block_start(c->source, 0, group);
        if (start > latest && start < c->count) {
            buffer_append(starts, &start, sizeof start);
            latest = start;
        }
    }
    buffer_append(starts, &c->count, sizeof c->count);
}

/* What comes before a document: tokens if they are known, and else about so many bytes. */
static uint64_t weight_before(const corpus *c, uint64_t document)
{
    return c->token_starts ? c->token_starts[document] : document * c->mean_bytes;
}

static void start_block(corpus *c, uint64_t document, bool starts_chain)
{
    if (starts_chain || !c->has_row_groups) {
        buffer_append(&c->chain_starts, &(uint64_t){BUFFER_COUNT(c->block_starts, uint64_t)},
                      sizeof(uint64_t));
    }
    buffer_append(&c->block_starts, &document, sizeof document);
}

/* Cuts a group into blocks of about one size, after its first. Returns where the last starts. */
static uint64_t cut_group(corpus *c, uint64_t first, uint64_t end, uint64_t usual)
{
    uint64_t base = weight_before(c, first);
    uint64_t weight = weight_before(c, end) - base;
    uint64_t step = MAX(weight / MAX(weight / usual, 1), usual);
    bool may_cut = weight >= 2 * usual || end - first > BLOCK_DOCUMENTS_MAX;
    uint64_t latest = first;
    for (uint64_t document = first + 1; may_cut && document < end; document++) {
        uint64_t before = weight_before(c, document);
        if ((before - weight_before(c, latest) >= step && base + weight - before >= step / 2) ||
            document - latest == BLOCK_DOCUMENTS_MAX) {
            start_block(c, latest = document, false);
        }
    }
    return latest;
}

tw_status corpus_cut(corpus *c, uint64_t block_tokens, uint64_t least_tokens, tw_error *error)
{
    uint64_t usual = c->token_starts ? block_tokens : TEXT_BLOCK_BYTES;
    uint64_t least = c->token_starts ? least_tokens : TEXT_BLOCK_LEAST_BYTES;
    buffer groups = {0};
    corpus_list_groups(c, &groups);
    const uint64_t *starts = BUFFER_ITEMS(groups, uint64_t);
    uint64_t latest = 0;
    bool was_cut = false;
    for (size_t i = 0; !groups.failed && i + 1 < BUFFER_COUNT(groups, uint64_t); i++) {
        uint64_t before = weight_before(c, starts[i]);
        if (i == 0 || was_cut ||
            (before - weight_before(c, latest) >= least &&
             weight_before(c, c->count) - before >= least / 2)) {
            start_block(c, latest = starts[i], true);
        }
        uint64_t last = cut_group(c, starts[i], starts[i + 1], usual);
        was_cut = last > starts[i];
        latest = was_cut ? last : latest;
    }
    start_block(c, c->count, true);
    bool failed = groups.failed || c->block_starts.failed || c->chain_starts.failed;
    buffer_free(&groups);
    return failed ? fail_memory(error) : TW_OK;
}
