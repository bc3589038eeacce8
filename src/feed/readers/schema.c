#include "feed/readers/schema.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

int schema_find(const schema *s, slice name)
{
    for (unsigned i = 0; i < schema_count(s); i++) {
        if (slice_is(name, schema_field(s, i)->name)) {
            return (int)i;
        }
    }
    return -1;
}

/* One allocation holds all the texts of a field, and starts with its name. */
static tw_status add_copy(schema *s, field f, slice name, slice origin, tw_error *error)
{
    if (schema_count(s) == SCHEMA_FIELDS_MAX) {
        return fail(error, TW_INVALID, "a sample has at most %d fields", SCHEMA_FIELDS_MAX);
    }
    if (schema_find(s, name) >= 0) {
        return fail(error, TW_INVALID, "two fields are named \"%.*s\"", SLICE_ARG(name));
    }
    buffer texts = {0};
    buffer_printf(&texts, "%.*s%c%.*s%c", SLICE_ARG(name), 0, SLICE_ARG(origin), 0);
    size_t classes_start = texts.size;
    buffer_add(&texts, f.classes);
    field *added = texts.failed ? NULL : BUFFER_PUSH(&s->fields, field);
    if (!added) {
        buffer_free(&texts);
        return fail_memory(error);
    }
    *added = f;
    added->name = texts.data;
    added->origin = origin.size > 0 ? texts.data + strlen(texts.data) + 1 : NULL;
    added->classes.data = texts.data + classes_start;
    return TW_OK;
}

tw_status schema_add(schema *s, const field *f, tw_error *error)
{
    return add_copy(s, *f, slice_of(f->name), slice_of(f->origin ? f->origin : ""), error);
}

void schema_free(schema *s)
{
    for (unsigned i = 0; i < schema_count(s); i++) {
        free((void *)schema_field(s, i)->name);
    }
    buffer_free(&s->fields);
}

static bool has_dtype(const field *f)
{
    return f->kind == TW_KIND_NUMBER || f->kind == TW_KIND_LIST;
}

void schema_encode(const schema *s, buffer *text)
{
    for (unsigned i = 0; i < schema_count(s); i++) {
        const field *f = schema_field(s, i);
        buffer_put_slice(text, slice_of(f->name));
        buffer_put_slice(text, slice_of(f->origin ? f->origin : ""));
        buffer_put_slice(text, f->classes);
        buffer_put_varint(text, f->kind);
        buffer_put_varint(text, f->is_inline);
        if (has_dtype(f)) {
            buffer_put_varint(text, (uint8_t)f->type.dtype->kind);
            buffer_put_varint(text, f->type.dtype->bytes);
            buffer_put_varint(text, f->type.rank);
            buffer_append(text, f->type.shape, f->type.rank * sizeof *f->type.shape);
        }
    }
}

static bool decode_type(cursor *c, array_type *type)
{
    char kind = (char)cursor_varint(c);
    type->dtype = dtype_of(kind, cursor_varint(c));
    uint64_t rank = cursor_varint(c);
    if (!type->dtype || rank > TW_RANK_MAX) {
        return false;
    }
    type->rank = (uint32_t)rank;
    cursor_copy(c, type->shape, rank * sizeof *type->shape);
    return array_bytes(type) < UINT32_MAX;
}

tw_status schema_decode(slice text, schema *s, tw_error *error)
{
    for (cursor c = {text}; c.rest.size > 0;) {
        slice name = cursor_slice(&c);
        slice origin = cursor_slice(&c);
        field f = {.classes = cursor_slice(&c)};
        uint64_t kind = cursor_varint(&c);
        f.kind = (tw_kind)MIN(kind, TW_KIND_JSON);
        f.is_inline = cursor_varint(&c);
        if (kind > TW_KIND_JSON || (has_dtype(&f) && !decode_type(&c, &f.type)) || c.failed ||
            (f.classes.size > 0 && f.classes.data[f.classes.size - 1] != '\0') ||
            (f.is_inline && (f.kind != TW_KIND_NUMBER || array_bytes(&f.type) != 8))) {
            return fail(error, TW_CORRUPT, "a list of fields is damaged");
        }
        TRY(add_copy(s, f, name, origin, error));
    }
    return TW_OK;
}

bool field_same_type(const field *a, const field *b)
{
    return a->kind == b->kind && a->is_inline == b->is_inline &&
           (!has_dtype(a) || array_equal(&a->type, &b->type)) &&
           strcmp(a->origin ? a->origin : "", b->origin ? b->origin : "") == 0;
}

const char *field_type_text(const field *f, char text[ARRAY_TEXT_BYTES])
{
    static const char *const names[] = {
        [TW_KIND_BYTES] = "bytes", [TW_KIND_TEXT] = "text", [TW_KIND_JSON] = "json"};
    if (!has_dtype(f)) {
        return names[f->kind];
    }
    int at = snprintf(text, ARRAY_TEXT_BYTES, "%s%s", f->kind == TW_KIND_LIST ? "list of " : "",
                      f->type.dtype->name);
    for (uint32_t i = 0; i < f->type.rank; i++) {
        at += snprintf(text + at, ARRAY_TEXT_BYTES - (size_t)at, "[%" PRId64 "]", f->type.shape[i]);
    }
    return text;
}
