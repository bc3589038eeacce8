/* Prepares tokens: each document's ids, in two bytes if the vocabulary allows, and its loss mask.
 */
#include "base/crc32c.h"
#include "base/options.h"
#include "feed/prepare/preparer.h"
#include "feed/tokens/documents.h"
#include "gpu/expand.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>

typedef struct token_preparer {
    tw_tokens_options options;
    corpus corpus;
    uint64_t vocabulary;
    size_t width;
    bool has_mask;
} token_preparer;

static bool is_asked_for(const tw_prepare_options *options)
{
    return options->tokens;
}

static tw_status add_outputs(preparation *p, const token_preparer *t, tw_error *error)
{
    const tw_tokens_options *o = &t->options;
    const corpus *c = &t->corpus;
    json_t *json =
        json_pack("{ss ss sI sI}", "field", c->fields[VALUE_MAIN]->name, "tokenizer",
                  o->tokenizer ? o->tokenizer : "", "vocabulary",
                  (json_int_t)(o->vocabulary ? o->vocabulary : c->vocabulary), "pad_token",
                  o->has_pad_token ? (json_int_t)o->pad_token : c->pad_token);
    char *origin = json_dumps(json, 0);
    json_decref(json);
    if (!origin) {
        return fail_memory(error);
    }
    p->digest = mix64(c->digest + crc32c(origin, strlen(origin))) +
                (o->mask ? crc32c(o->mask, strlen(o->mask)) : 0);
    field ids = {IDS_FIELD, TW_KIND_LIST, {dtype_of('u', t->width)}, .origin = origin};
    tw_status status = schema_add(&p->outputs, &ids, error);
    free(origin);
    if (status != TW_OK || !t->has_mask) {
        return status;
    }
    return schema_add(&p->outputs, &(field){MASK_FIELD, TW_KIND_LIST, {dtype_of('u', 1)}}, error);
}

static tw_status open_tokens(preparation *p, tw_error *error)
{
    token_preparer *t = p->state = calloc(1, sizeof *t);
    if (!t) {
        return fail_memory(error);
    }
    corpus *c = &t->corpus;
    TRY(options_read(&t->options, p->options->tokens, error));
    TRY(corpus_open(c, p->source, &t->options, NULL, false, error));
    t->vocabulary = t->options.vocabulary ? t->options.vocabulary : c->vocabulary;
    if (t->vocabulary == 0 || t->vocabulary > UINT32_MAX) {
        t->vocabulary = c->kind == sizeof(uint16_t) ? UINT16_MAX + 1ULL : UINT32_MAX + 1ULL;
    }
    t->width = t->vocabulary <= UINT16_MAX + 1ULL ? sizeof(uint16_t) : sizeof(uint32_t);
    t->has_mask = t->options.mask || c->fields[VALUE_MASK];
    corpus_field_names(c, p->inputs);
    p->mean_bytes = c->mean_bytes;
    p->skips_corrupt = c->skips_corrupt;
    return add_outputs(p, t, error);
}

static void close_tokens(preparation *p)
{
    corpus_close(&((token_preparer *)p->state)->corpus);
    free(p->state);
}

static tw_status write_ids(const token_preparer *t, const document_part *doc, rows *to,
                           tw_error *error)
{
    const void *tokens = documents_value(doc->holder, doc->slot, VALUE_MAIN).data;
    uint64_t length = part_document_length(doc, &t->corpus);
    unsigned kind = documents_kind(doc->holder, &t->corpus);
    buffer *data = &to->columns[0].data;
    size_t start = data->size;
    char *ids = buffer_extend(data, length * t->width);
    for (unsigned i = 0; ids && i < length; i++) {
        long long id = expand_token(tokens, kind, i);
        if ((uint64_t)id >= t->vocabulary) {
            return fail_token_id(i, id, t->vocabulary, error);
        }
        memcpy(ids + i * t->width, &id, t->width);
    }
    rows_set_tail(to, 0, start);
    return ids ? TW_OK : fail_memory(error);
}

static tw_status write_mask(const token_preparer *t, const document_part *doc, rows *to,
                            tw_error *error)
{
    uint64_t length = part_document_length(doc, &t->corpus);
    buffer *data = &to->columns[1].data;
    size_t start = data->size;
    document_part whole = *doc;
    whole.count = (uint32_t)length;
    uint8_t *learned = buffer_extend(data, length);
    TRY(learned ? part_read_mask(&whole, &t->corpus, learned, error) : fail_memory(error));
    rows_set_tail(to, 1, start);
    return TW_OK;
}

static tw_status write_row(const token_preparer *t, const document_part *doc, rows *to,
                           tw_error *error)
{
    if (!documents_value(doc->holder, doc->slot, VALUE_MAIN).data) {
        return rows_end_bad(to, "skipped", error);
    }
    TRY(write_ids(t, doc, to, error));
    if (t->has_mask) {
        TRY(write_mask(t, doc, to, error));
    }
    return rows_end(to, error);
}

static tw_status convert_parts(token_preparer *t, const rows *from, uint64_t first, documents *d,
                               buffer *list, rows *to, tw_error *error)
{
    corpus *c = &t->corpus;
    for (uint32_t i = 0; i < from->count; i++) {
        tw_value values[VALUE_EXTRA] = {0};
        for (unsigned v = 0; v < from->column_count; v++) {
            slice value = rows_value(from, v, i);
            values[v] = (tw_value){value.data, value.size};
        }
        TRY(documents_add(d, c, first + i, values, error));
        document_part *doc = BUFFER_PUSH(list, document_part);
        if (!doc) {
            return fail_memory(error);
        }
        *doc = (document_part){documents_retain(d), i, (uint32_t)(first + i)};
    }
    document_part *parts = BUFFER_ITEMS(*list, document_part);
    TRY(parts_tokenize(parts, from->count, c, error));
    for (uint32_t i = 0; i < from->count; i++) {
        TRY(corpus_blame(c, first + i, write_row(t, &parts[i], to, error), error));
    }
    return TW_OK;
}

static tw_status convert(preparation *p, const rows *from, uint64_t first, rows *to,
                         tw_error *error)
{
    token_preparer *t = p->state;
    documents *d = documents_new(&t->corpus);
    buffer parts = {0};
    tw_status status = d ? convert_parts(t, from, first, d, &parts, to, error) : fail_memory(error);
    parts_clear(&parts);
    buffer_free(&parts);
    documents_release(d);
    return status;
}

const preparer_ops tokens_preparer = {is_asked_for, open_tokens, close_tokens, convert};
