#include "feed/readers/arrow_column.h"

#include "base/text.h"

#include <stdio.h>

/* ---- Types ---- */

static slice cursor_sized(cursor *c)
{
    uint32_t size = 0;
    cursor_copy(c, &size, sizeof size);
    return cursor_bytes(c, size);
}

static slice find_metadata(const struct ArrowSchema *type, const char *key)
{
    /* It tells its size only pair by pair. */
    cursor c = {{type->metadata, type->metadata ? INT32_MAX : 0}};
    uint32_t pairs = 0;
    cursor_copy(&c, &pairs, sizeof pairs);
    for (; pairs > 0; pairs--) {
        slice name = cursor_sized(&c);
        slice value = cursor_sized(&c);
        if (slice_is(name, key)) {
            return value;
        }
    }
    return (slice){"", 0};
}

/* Dates, times and durations are the whole numbers that they are stored as. NULL for no number. */
static const dtype *dtype_of_format(const char *format)
{
    static const char letters[] = "bcCsSiIlLefg";
    static const char *const names[] = {"bool",   "int8",    "uint8",   "int16",
                                        "uint16", "int32",   "uint32",  "int64",
                                        "uint64", "float16", "float32", "float64"};
    if (format[0] == 't' && format[1] && strchr("dtsD", format[1])) {
        bool is_short = !strcmp(format, "tdD") || !strcmp(format, "tts") || !strcmp(format, "ttm");
        return dtype_of('i', is_short ? 4 : 8);
    }
    const char *letter = format[0] && !format[1] ? strchr(letters, format[0]) : NULL;
    return letter ? dtype_named(names[letter - letters]) : NULL;
}

static bool is_any_of(const char *format, const char *letters)
{
    return format[0] && !format[1] && strchr(letters, format[0]);
}

static bool is_list(const char *format)
{
    return format[0] == '+' && is_any_of(format + 1, "lL");
}

/* The N of "w:N" or "+w:N", or 0. */
static uint64_t fixed_size(const char *format, const char *prefix)
{
    slice rest = slice_of(format);
    uint64_t size = 0;
    return text_skip(&rest, prefix) && text_number(rest, &size) ? size : 0;
}

static bool describe_type(const struct ArrowSchema *type, field *f)
{
    const struct ArrowSchema *values = type->dictionary ? type->dictionary : type;
    if (is_any_of(values->format, "uUzZ") || fixed_size(type->format, "w:") > 0) {
        bool is_json = slice_is(find_metadata(type, "ARROW:extension:name"), "arrow.json");
        f->kind = is_any_of(values->format, "uU") ? TW_KIND_TEXT : TW_KIND_BYTES;
        f->kind = is_json ? TW_KIND_JSON : f->kind;
        return true;
    }
    f->kind = is_list(type->format) ? TW_KIND_LIST : TW_KIND_NUMBER;
    type = f->kind == TW_KIND_LIST ? type->children[0] : type;
    while (f->kind == TW_KIND_NUMBER && f->type.rank < TW_RANK_MAX &&
           fixed_size(type->format, "+w:") > 0) {
        f->type.shape[f->type.rank++] = (int64_t)fixed_size(type->format, "+w:");
        type = type->children[0];
    }
    f->type.dtype = type->dictionary ? NULL : dtype_of_format(type->format);
    return f->type.dtype && array_bytes(&f->type) < UINT32_MAX;
}

tw_status arrow_describe(const struct ArrowSchema *type, arrow_field *described, tw_error *error)
{
    field *f = &described->field;
    *f =
        (field){type->name ? type->name : "", .classes = find_metadata(type, "tensorwell:classes")};
    slice origin = find_metadata(type, "tensorwell:origin");
    snprintf(described->origin, sizeof described->origin, "%.*s", SLICE_ARG(origin));
    f->origin = origin.size > 0 ? described->origin : NULL;
    if (!describe_type(type, f)) {
        return fail(error, TW_UNSUPPORTED,
                    "the field \"%s\" has the Arrow format \"%s\"; give such values as JSON text",
                    f->name, type->format);
    }
    return TW_OK;
}

bool arrow_is_null_type(const field *f)
{
    return f->origin && strcmp(f->origin, "null") == 0;
}

/* ---- Values. A place in an array counts its `offset` in. ---- */

static bool bit_at(const void *bits, int64_t place)
{
    return ((const uint8_t *)bits)[place / 8] >> place % 8 & 1;
}

static bool has_nulls(const struct ArrowArray *a)
{
    return a->null_count != 0 && a->buffers[0];
}

static bool any_null(const struct ArrowArray *a, int64_t first, int64_t end)
{
    for (int64_t place = first; has_nulls(a) && place < end; place++) {
        if (!bit_at(a->buffers[0], place)) {
            return true;
        }
    }
    return false;
}

static int64_t integer_at(const void *numbers, const dtype *type, int64_t place)
{
    uint64_t bits = 0;
    unsigned unused = 64 - 8U * type->bytes;
    memcpy(&bits, (const char *)numbers + place * type->bytes, type->bytes);
    return type->kind == 'i' ? (int64_t)(bits << unused) >> unused : (int64_t)bits;
}

/* Where a string or a list starts. The last letter of its format tells the offsets' width. */
static int64_t offset_at(const struct ArrowSchema *type, const struct ArrowArray *a, int64_t place)
{
    char letter = type->format[type->format[0] == '+'];
    return letter < 'a' ? ((const int64_t *)a->buffers[1])[place]
                        : ((const int32_t *)a->buffers[1])[place];
}

static value_span string_at(const struct ArrowSchema *type, const struct ArrowArray *a,
                            int64_t place)
{
    if (any_null(a, place, place + 1)) {
        return (value_span){0, VALUE_NULL};
    }
    int64_t start = offset_at(type, a, place);
    return (value_span){(uint64_t)start, (uint64_t)(offset_at(type, a, place + 1) - start)};
}

static tw_status take_strings(const struct ArrowSchema *type, const struct ArrowArray *a,
                              int64_t first, rows *to, row_column *c, tw_error *error)
{
    value_span *spans = BUFFER_ITEMS(c->spans, value_span);
    const struct ArrowArray *words = a->dictionary;
    const dtype *codes = words ? dtype_of_format(type->format) : NULL;
    uint64_t width = fixed_size(type->format, "w:");
    c->borrowed = width > 0 ? a->buffers[1] : (words ? words : a)->buffers[2];
    for (int64_t i = 0, place = first; i < to->count; i++, place++) {
        if (any_null(a, place, place + 1)) {
            spans[i] = (value_span){0, VALUE_NULL};
        } else if (codes) {
            int64_t code = integer_at(a->buffers[1], codes, place);
            if (code < 0 || code >= words->length) {
                return fail(error, TW_CORRUPT, "a value is not in its column's dictionary");
            }
            spans[i] = string_at(type->dictionary, words, words->offset + code);
        } else {
            spans[i] = width > 0 ? (value_span){(uint64_t)place * width, width}
                                 : string_at(type, a, place);
            to->borrowed_bytes += spans[i].size;
        }
    }
    if (words && words->length > 0) {
        to->borrowed_bytes +=
            (uint64_t)offset_at(type->dictionary, words, words->offset + words->length);
    }
    return TW_OK;
}

/* Goes down from a row to its numbers. False if any part of it is null. */
static bool find_numbers(const field *f, const struct ArrowSchema *type,
                         const struct ArrowArray **a, int64_t *first, int64_t *end)
{
    bool whole = true;
    for (uint32_t axis = 0; axis < f->type.rank + (f->kind == TW_KIND_LIST); axis++) {
        const struct ArrowArray *child = (*a)->children[0];
        bool is_fixed = f->kind == TW_KIND_NUMBER;
        *first =
            child->offset + (is_fixed ? *first * f->type.shape[axis] : offset_at(type, *a, *first));
        *end = child->offset + (is_fixed ? *end * f->type.shape[axis] : offset_at(type, *a, *end));
        *a = child;
        whole = whole && !any_null(child, *first, *end);
    }
    return whole;
}

static value_span put_partial(const field *f, const struct ArrowArray *a, int64_t first,
                              int64_t end, buffer *partials)
{
    value_span span = {partials->size + 1, VALUE_NULL};
    size_t unit = f->type.dtype->bytes;
    buffer_put_varint(partials, (uint64_t)(end - first) * (unit + 1));
    for (int64_t place = first; place < end; place++) {
        if (f->type.dtype->kind == 'b') {
            buffer_add_byte(partials, (char)bit_at(a->buffers[1], place));
        } else {
            buffer_append(partials, (const char *)a->buffers[1] + (size_t)place * unit, unit);
        }
    }
    for (int64_t place = first; place < end; place++) {
        buffer_add_byte(partials, (char)!any_null(a, place, place + 1));
    }
    return span;
}

static void take_numbers(const field *f, const struct ArrowSchema *type,
                         const struct ArrowArray *array, int64_t first, rows *to, row_column *c)
{
    value_span *spans = BUFFER_ITEMS(c->spans, value_span);
    uint64_t unit = f->type.dtype->bytes;
    for (int64_t i = 0; i < to->count; i++) {
        const struct ArrowArray *a = array;
        int64_t start = first + i;
        int64_t end = start + 1;
        if (any_null(array, start, end)) {
            spans[i] = (value_span){0, VALUE_NULL};
        } else if (!find_numbers(f, type, &a, &start, &end)) {
            spans[i] = put_partial(f, a, start, end, &c->partials);
        } else if (f->type.dtype->kind == 'b') {
            spans[i] = (value_span){c->data.size, (uint64_t)(end - start)};
            for (; start < end; start++) {
                buffer_add_byte(&c->data, (char)bit_at(a->buffers[1], start));
            }
        } else {
            spans[i] = (value_span){(uint64_t)start * unit, (uint64_t)(end - start) * unit};
            c->borrowed = a->buffers[1];
            to->borrowed_bytes += spans[i].size;
        }
    }
}

tw_status arrow_take_column(const field *f, const struct ArrowSchema *type,
                            const struct ArrowArray *array, int64_t first, rows *to,
                            unsigned column, tw_error *error)
{
    row_column *c = &to->columns[column];
    value_span *spans = buffer_extend(&c->spans, to->count * sizeof *spans);
    if (!spans) {
        return fail_memory(error);
    }
    arrow_field found;
    if (array) {
        TRY(arrow_describe(type, &found, error));
    }
    if (!array || arrow_is_null_type(&found.field)) {
        for (uint32_t i = 0; i < to->count; i++) {
            spans[i] = (value_span){0, VALUE_NULL};
        }
        return TW_OK;
    }
    found.field.origin = f->origin;
    if (!field_same_type(f, &found.field) || array->length < first + to->count) {
        return fail(error, TW_CHANGED, "the field \"%s\" is not as the file's index says", f->name);
    }
    if (f->kind != TW_KIND_NUMBER && f->kind != TW_KIND_LIST) {
        return take_strings(type, array, array->offset + first, to, c, error);
    }
    take_numbers(f, type, array, array->offset + first, to, c);
    return c->data.failed || c->partials.failed ? fail_memory(error) : TW_OK;
}
