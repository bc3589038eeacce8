#include "feed/tokens/documents.h"

#include "base/interrupt.h"
#include "gpu/expand.h"

#include <inttypes.h>
#include <stdlib.h>

#define VALUE_ALIGN 8
#define NO_VALUE UINT64_MAX

/* Bounds a reader's own memory, and the time until an interruption is seen. */
#define READ_DOCUMENTS 1024
#define READ_BYTES MIB

/* A tokenizer takes about a hundred times its text in memory, and a core tokenises this in a fifth
 * of a second. */
#define TOKENIZE_BYTES (256 * KIB)
#define TOKENIZE_TEXTS 1024
#define TEXT_MAX_BYTES (256 * MIB)

/* For documents that are read one batch at a time, from row groups. */
#define READER_CACHE_BYTES (16 * MIB)

typedef struct value_place {
    uint64_t offset;
    uint64_t size;
} value_place;

documents *documents_new(const corpus *c)
{
    documents *d = calloc(1, sizeof *d);
    if (d) {
        d->references = 1;
        d->values = c->values;
    }
    return d;
}

void documents_release(documents *d)
{
    if (d && --d->references == 0) {
        buffer_free(&d->data);
        buffer_free(&d->places);
        free(d->failure);
        free(d);
    }
}

static void add_value(documents *d, tw_value value)
{
    value_place place = {d->data.size, value.data ? value.size : NO_VALUE};
    buffer_append(&d->places, &place, sizeof place);
    char *to = buffer_extend(&d->data, value.data ? align_up(value.size, VALUE_ALIGN) : 0);
    if (to && value.data) {
        memcpy(to, value.data, value.size);
    }
}

static void add_skipped(documents *d)
{
    for (unsigned v = 0; v < d->values; v++) {
        add_value(d, (tw_value){0});
    }
}

static tw_status check_memory(const documents *d, tw_error *error)
{
    return d->data.failed || d->places.failed ? fail_memory(error) : TW_OK;
}

tw_value documents_value(const documents *d, uint32_t slot, unsigned value)
{
    value_place place = BUFFER_ITEMS(d->places, value_place)[(size_t)slot * d->values + value];
    return place.size == NO_VALUE ? (tw_value){0}
                                  : (tw_value){d->data.data + place.offset, place.size};
}

unsigned documents_kind(const documents *d, const corpus *c)
{
    return d->is_tokenized ? sizeof(uint32_t) : c->kind;
}

uint64_t part_document_length(const document_part *doc, const corpus *c)
{
    return documents_value(doc->holder, doc->slot, VALUE_MAIN).size /
           (documents_kind(doc->holder, c) & SEGMENT_WIDTH);
}

tw_status part_read_mask(const document_part *doc, const corpus *c, uint8_t *learned,
                         tw_error *error)
{
    tw_value mask = documents_value(doc->holder, doc->slot, VALUE_MASK);
    unsigned kind = doc->holder->is_tokenized ? sizeof(uint8_t) : c->mask_kind;
    size_t width = kind & SEGMENT_WIDTH;
    if (!mask.data || mask.size / width != part_document_length(doc, c)) {
        return fail(error, TW_CORRUPT, "it has %" PRIu64 " tokens, but its mask has %zu values",
                    part_document_length(doc, c), mask.size / width);
    }
    for (unsigned i = 0; i < doc->count; i++) {
        long long value = expand_token((const char *)mask.data + doc->first * width, kind, i);
        learned[i] = value != (c->mask_is_labels ? EXPAND_IGNORED : 0);
        if (!c->mask_is_labels && value != 0 && value != 1) {
            return fail(error, TW_CORRUPT,
                        "its mask has the value %lld; expected 0 or 1. Only a field named "
                        "\"labels\" marks tokens with -100",
                        value);
        }
    }
    return TW_OK;
}

tw_status fail_token_id(uint64_t token, int64_t id, uint64_t vocabulary, tw_error *error)
{
    return fail(error, TW_CORRUPT,
                "its token %" PRIu64 " has the id %" PRId64 ", but the vocabulary has the ids 0 to "
                "%" PRIu64 "; check the tokenizer, and the type of the file's tokens",
                token, id, vocabulary - 1);
}

/* ---- Reading ---- */

tw_status documents_add(documents *d, const corpus *c, uint64_t number, const tw_value *read,
                        tw_error *error)
{
    tw_value values[VALUES_MAX] = {0};
    for (unsigned v = 0; v < c->values; v++) {
        if (!c->fields[v]) {
            continue;
        }
        values[v] = *read++;
        if (!values[v].data && c->skips_corrupt) {
            add_skipped(d);
            return check_memory(d, error);
        }
        if (!values[v].data) {
            error_set(error, TW_CORRUPT,
                      "its field \"%s\" is null or missing; to leave such documents out, pass "
                      "on_error=\"skip\"",
                      c->fields[v]->name);
            return corpus_blame(c, number, TW_CORRUPT, error);
        }
    }
    for (unsigned v = 0; v < c->values; v++) {
        add_value(d, values[v]);
    }
    return check_memory(d, error);
}

tw_status documents_read(documents *d, corpus *c, tw_reader *reader, const uint64_t *numbers,
                         size_t count, tw_error *error)
{
    size_t fields = c->values - !c->fields[VALUE_MASK];
    size_t step = clamp(READ_BYTES / c->mean_bytes, 1, READ_DOCUMENTS);
    for (size_t at = 0; at < count; at += step) {
        size_t run = MIN(count - at, step);
        uint64_t wanted[READ_DOCUMENTS];
        for (size_t i = 0; i < run; i++) {
            wanted[i] = corpus_sample(c, numbers[at + i]);
        }
        const tw_value *values = NULL;
        TRY(interrupt_is_asked() ? fail_cancelled(error)
                                 : tw_reader_read(reader, wanted, run, &values, error));
        for (size_t i = 0; i < run; i++) {
            TRY(documents_add(d, c, numbers[at + i], values + i * fields, error));
        }
    }
    return TW_OK;
}

static tw_status read_unheld(document_part *parts, size_t count, corpus *c, tw_reader *reader,
                             documents *d, uint64_t *numbers, tw_error *error)
{
    uint32_t wanted = 0;
    for (document_part *doc = parts; doc < parts + count; doc++) {
        if (!doc->holder) {
            numbers[wanted] = doc->document;
            wanted += wanted == 0 || numbers[wanted - 1] != doc->document;
            doc->holder = documents_retain(d);
            doc->slot = wanted - 1;
        }
    }
    d->is_loaded = true;
    return documents_read(d, c, reader, numbers, wanted, error);
}

tw_status parts_read(document_part *parts, size_t count, corpus *c, tw_reader **reader,
                     tw_error *error)
{
    while (count > 0 && parts->holder) {
        parts++;
        count--;
    }
    if (count == 0) {
        return TW_OK;
    }
    if (!*reader) {
        TRY(corpus_open_reader(c, READER_CACHE_BYTES, reader, error));
    }
    documents *d = documents_new(c);
    uint64_t *numbers = calloc(count, sizeof *numbers);
    tw_status status = d && numbers ? read_unheld(parts, count, c, *reader, d, numbers, error)
                                    : fail_memory(error);
    documents_release(d);
    free(numbers); // NOLINT(clang-analyzer-unix.Malloc): it cannot follow atomic counts
    return status;
}

/* ---- Tokenising ---- */

struct tw_tokenized {
    documents *into;
    const document_part *parts; /* whose texts the tokenizer has */
    size_t count;
    size_t added;
};

tw_status tw_tokenized_add(tw_tokenized *t, const uint32_t *ids, const uint8_t *mask, size_t count,
                           tw_error *error)
{
    if (t->added == t->count) {
        return fail(error, TW_INVALID, "the tokenizer gave more results than it got texts");
    }
    const document_part *doc = &t->parts[t->added++];
    add_value(t->into, (tw_value){count > 0 ? (const void *)ids : "", count * sizeof *ids});
    add_value(t->into, (tw_value){mask, count});
    for (unsigned v = VALUE_EXTRA; v < t->into->values; v++) {
        add_value(t->into, documents_value(doc->holder, doc->slot, v));
    }
    return check_memory(t->into, error);
}

static tw_value text_of(const document_part *doc)
{
    return documents_value(doc->holder, doc->slot, VALUE_MAIN);
}

/* After a failure `into` is as it was. */
static tw_status call_tokenizer(documents *into, const document_part *parts, size_t count,
                                const corpus *c, tw_error *error)
{
    if (text_of(parts).size > TEXT_MAX_BYTES) {
        return fail(error, TW_CORRUPT,
                    "the document has %zu MiB of text, and the limit is %d; split it",
                    (size_t)(text_of(parts).size / MIB), (int)(TEXT_MAX_BYTES / MIB));
    }
    tw_value texts[TOKENIZE_TEXTS];
    texts[0] = text_of(parts);
    for (size_t i = 1; i < count; i++) {
        texts[i] = text_of(&parts[i]);
    }
    size_t data_size = into->data.size;
    size_t places_size = into->places.size;
    tw_tokenized t = {into, parts, count};
    tw_status status = c->options->tokenize(c->options->context, c->fields[VALUE_MAIN]->kind, texts,
                                            count, &t, error);
    if (status == TW_OK && t.added < count) {
        status = fail(error, TW_INVALID, "the tokenizer gave fewer results than it got texts");
    }
    if (status != TW_OK) {
        into->data.size = data_size;
        into->places.size = places_size;
    }
    return status;
}

/* After a failure the texts go one by one, which shows whose fault it is. */
static tw_status tokenize_run(documents *into, const document_part *parts, size_t count, corpus *c,
                              tw_error *error)
{
    if (count > 1 && call_tokenizer(into, parts, count, c, error) == TW_OK) {
        return TW_OK;
    }
    for (const document_part *doc = parts; doc < parts + count; doc++) {
        tw_status status = call_tokenizer(into, doc, 1, c, error);
        if (status == TW_CORRUPT && c->skips_corrupt) {
            add_skipped(into);
        } else if (status != TW_OK) {
            return corpus_blame(c, doc->document, status, error);
        }
    }
    return TW_OK;
}

static tw_status tokenize_all(documents *into, const document_part *parts, size_t count, corpus *c,
                              tw_error *error)
{
    for (size_t first = 0, end = 0; first < count; first = end) {
        if (interrupt_is_asked()) {
            return fail_cancelled(error);
        }
        size_t bytes = text_of(&parts[end++]).size;
        if (!text_of(&parts[first]).data) {
            add_skipped(into);
            continue;
        }
        while (end < MIN(count, first + TOKENIZE_TEXTS) && text_of(&parts[end]).data &&
               (bytes += text_of(&parts[end]).size) <= TOKENIZE_BYTES) {
            end++;
        }
        TRY(tokenize_run(into, parts + first, end - first, c, error));
    }
    return check_memory(into, error);
}

tw_status parts_tokenize(document_part *parts, size_t count, corpus *c, tw_error *error)
{
    if (!c->is_text || count == 0 || parts->holder->is_tokenized) {
        return TW_OK;
    }
    documents *into = documents_new(c);
    if (!into) {
        return fail_memory(error);
    }
    into->is_tokenized = true;
    into->is_loaded = true;
    tw_status status = tokenize_all(into, parts, count, c, error);
    for (uint32_t i = 0; status == TW_OK && i < count; i++) {
        documents_release(parts[i].holder);
        parts[i].holder = documents_retain(into);
        parts[i].slot = i;
    }
    documents_release(into);
    return status; // NOLINT(clang-analyzer-unix.Malloc): it cannot follow atomic counts
}

void parts_clear(buffer *parts)
{
    for (size_t i = 0; i < BUFFER_COUNT(*parts, document_part); i++) {
        documents_release(BUFFER_ITEMS(*parts, document_part)[i].holder);
    }
    buffer_clear(parts);
}
