#include "feed/readers/inferred.h"

/* The origins of fields whose values have not shown their type. */
#define ONLY_NULLS "null"
#define ONLY_EMPTY_LISTS "empty list"

enum {
    SORT_TEXT,
    SORT_CONTAINER,
    SORT_NUMBER,
    SORT_BOOL
};

static unsigned sort_of(unsigned traits)
{
    if (traits & (TRAIT_LIST | TRAIT_NESTED)) {
        return SORT_CONTAINER;
    }
    return traits & TRAIT_TEXT ? SORT_TEXT : traits & TRAIT_BOOL ? SORT_BOOL : SORT_NUMBER;
}

void tally_add(value_tally *t, unsigned traits, size_t bytes)
{
    if (!(traits & TRAIT_NULL)) {
        t->counts[sort_of(traits)]++;
        t->traits[sort_of(traits)] |= traits;
        t->bytes += bytes;
    }
}

/* NULL if no type holds all such numbers exactly. */
static const dtype *dtype_for(unsigned traits)
{
    if (traits & TRAIT_PAST_UINT64) {
        return NULL;
    }
    if (traits & TRAIT_REAL) {
        return traits & TRAIT_PAST_DOUBLE ? NULL : dtype_named("float64");
    }
    if (traits & TRAIT_PAST_INT64) {
        return traits & TRAIT_NEGATIVE ? NULL : dtype_named("uint64");
    }
    return dtype_named("int64");
}

void tally_choose_type(const value_tally *t, field *f)
{
    unsigned sort = 0;
    for (unsigned other = 1; other < VALUE_SORTS; other++) {
        sort = t->counts[other] > t->counts[sort] ? other : sort;
    }
    unsigned traits = t->traits[sort];
    const dtype *numbers = sort == SORT_BOOL ? dtype_named("bool") : dtype_for(traits);
    f->bytes = t->bytes;
    f->type = (array_type){0};
    f->origin = NULL;
    if (t->counts[sort] == 0) {
        f->kind = TW_KIND_JSON;
        f->origin = ONLY_NULLS;
    } else if (sort == SORT_TEXT) {
        f->kind = TW_KIND_TEXT;
    } else if (!numbers || (traits & TRAIT_NESTED)) {
        f->kind = TW_KIND_JSON;
    } else if (sort == SORT_CONTAINER) {
        f->kind = TW_KIND_LIST;
        f->type.dtype = numbers;
        f->origin = traits & TRAIT_FILLED ? NULL : ONLY_EMPTY_LISTS;
        /* A token id takes about four bytes as text. */
        f->bytes *= numbers->kind == 'f' ? 1 : 2;
    } else {
        f->kind = TW_KIND_NUMBER;
        f->type.dtype = numbers;
        f->bytes = t->counts[sort] * numbers->bytes;
    }
}

static bool has_only_nulls(const field *f)
{
    return f->origin && strcmp(f->origin, ONLY_NULLS) == 0;
}

static void take_type(field *into, const field *other)
{
    into->kind = other->kind;
    into->type = other->type;
    into->origin = !other->origin ? NULL : has_only_nulls(other) ? ONLY_NULLS : ONLY_EMPTY_LISTS;
}

/* int64, then uint64, then float64. */
static long width_of(const field *f)
{
    static const char kinds[] = "iuf";
    return f->origin ? -1 : strchr(kinds, f->type.dtype->kind) - kinds;
}

bool inferred_widen(field *into, const field *other)
{
    if (has_only_nulls(into) || has_only_nulls(other)) {
        take_type(into, has_only_nulls(into) ? other : into);
        return true;
    }
    if (into->kind == TW_KIND_TEXT || other->kind == TW_KIND_TEXT) {
        return false;
    }
    if (into->kind == TW_KIND_JSON || other->kind == TW_KIND_JSON) {
        take_type(into, into->kind == TW_KIND_JSON ? into : other);
        return true;
    }
    if (into->kind != other->kind || into->type.dtype->kind == 'b' ||
        other->type.dtype->kind == 'b') {
        return false;
    }
    take_type(into, width_of(into) > width_of(other) ? into : other);
    return true;
}

/* ---- Values ---- */

static bool holds_numbers(const dtype *type, unsigned traits)
{
    unsigned unfit = type->kind == 'f'   ? TRAIT_PAST_DOUBLE
                     : type->kind == 'u' ? TRAIT_REAL | TRAIT_NEGATIVE
                                         : TRAIT_REAL | TRAIT_PAST_INT64;
    return type->kind != 'b' && !(traits & (unfit | TRAIT_PAST_UINT64));
}

static bool holds(const field *f, unsigned traits)
{
    switch (f->kind) {
    case TW_KIND_JSON:
        return true;
    case TW_KIND_LIST:
        return (traits & TRAIT_LIST) && holds_numbers(f->type.dtype, traits);
    case TW_KIND_NUMBER:
        return traits & TRAIT_BOOL
                   ? f->type.dtype->kind == 'b'
                   : (traits & TRAIT_NUMBER) && holds_numbers(f->type.dtype, traits);
    default:
        return traits & TRAIT_TEXT;
    }
}

static tw_status fail_other_type(const field *f, unsigned traits, tw_error *error)
{
    static const char *const sorts[] = {[SORT_TEXT] = "text",
                                        [SORT_CONTAINER] = "an array or an object",
                                        [SORT_NUMBER] = "a number",
                                        [SORT_BOOL] = "a boolean"};
    char type[ARRAY_TEXT_BYTES];
    return fail(error, TW_CORRUPT,
                "the field \"%s\" is %s in other rows, and cannot hold this "
                "row's value, which is %s",
                f->name, field_type_text(f, type), sorts[sort_of(traits)]);
}

static void add_number(buffer *data, const dtype *type, slice *text)
{
    if (type->kind == 'f') {
        buffer_append(data, &(double){json_take_real(text)}, sizeof(double));
    } else {
        buffer_append(data, &(uint64_t){json_take_integer(text)}, sizeof(uint64_t));
    }
}

tw_status inferred_set(rows *r, unsigned column, const field *f, slice value, unsigned traits,
                       tw_error *error)
{
    if (traits & TRAIT_NULL) {
        return TW_OK;
    }
    if (!holds(f, traits)) {
        return fail_other_type(f, traits, error);
    }
    buffer *data = &r->columns[column].data;
    size_t start = data->size;
    if (f->kind == TW_KIND_JSON) {
        buffer_add(data, value);
    } else if (traits & TRAIT_ESCAPED) {
        if (buffer_reserve(data, value.size)) {
            data->size +=
                json_unescape((slice){value.data + 1, value.size - 2}, data->data + start);
        }
    } else if (traits & TRAIT_TEXT) {
        buffer_append(data, value.data + 1, value.size - 2);
    } else if (traits & TRAIT_BOOL) {
        buffer_add_byte(data, (char)(value.data[0] == 't'));
    } else if (traits & TRAIT_NUMBER) {
        add_number(data, f->type.dtype, &value);
    } else {
        while (json_list_next(&value)) {
            add_number(data, f->type.dtype, &value);
        }
    }
    rows_set_tail(r, column, start);
    return TW_OK;
}
