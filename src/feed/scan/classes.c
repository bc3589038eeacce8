#include "feed/scan/classes.h"

#include "base/text.h"

#include <stdlib.h>

bool field_is_label(const field *f)
{
    return text_matches(slice_of(f->name), "cls") || text_matches(slice_of(f->name), "label");
}

bool field_is_integer(const field *f)
{
    return f->kind == TW_KIND_NUMBER && f->type.rank == 0 && strchr("biu", f->type.dtype->kind);
}

int64_t field_integer(const field *f, const void *value)
{
    uint64_t bits = 0;
    unsigned unused = 64 - 8U * f->type.dtype->bytes;
    memcpy(&bits, value, f->type.dtype->bytes);
    return f->type.dtype->kind == 'i' ? (int64_t)(bits << unused) >> unused : (int64_t)bits;
}

static int compare_names(const void *a, const void *b)
{
    return slice_compare(*(const slice *)a, *(const slice *)b);
}

void classes_collect(const rows *r, unsigned column, buffer *names)
{
    slice *all = calloc(r->count + (size_t)1, sizeof *all);
    names->failed |= !all;
    for (uint32_t i = 0; all && i < r->count; i++) {
        all[i] = rows_value(r, column, i);
    }
    if (all) {
        qsort(all, r->count, sizeof *all, compare_names);
    }
    for (uint32_t i = 0; all && i < r->count; i++) {
        if (all[i].size > 0 && (i == 0 || !slice_equal(all[i], all[i - 1]))) {
            buffer_printf(names, "%.*s%c", SLICE_ARG(all[i]), 0);
        }
    }
    free(all);
}

static slice name_at(const class_list *c, size_t place)
{
    return BUFFER_ITEMS(c->names, slice)[BUFFER_ITEMS(c->sorted, uint32_t)[place]];
}

static int compare_labels(const void *a, const void *b, void *names)
{
    return compare_names((slice *)names + *(const uint32_t *)a,
                         (slice *)names + *(const uint32_t *)b);
}

tw_status class_list_open(class_list *c, slice names, bool distinct, tw_error *error)
{
    if (!names.data) {
        return TW_OK;
    }
    buffer_add(&c->text, names);
    for (slice rest = buffer_slice(&c->text); rest.size > 0;) {
        slice name = text_cut(&rest, '\0');
        buffer_append(&c->sorted, &(uint32_t){class_list_count(c)}, sizeof(uint32_t));
        buffer_append(&c->names, &name, sizeof name);
    }
    if (c->text.failed || c->names.failed || c->sorted.failed) {
        return fail_memory(error);
    }
    if (class_list_count(c) > 0) {
        qsort_r(c->sorted.data, class_list_count(c), sizeof(uint32_t), compare_labels,
                c->names.data);
    }
    for (size_t i = 1; distinct && i < class_list_count(c); i++) {
        if (slice_equal(name_at(c, i), name_at(c, i - 1))) {
            return fail(error, TW_INVALID, "the class \"%s\" is named twice", name_at(c, i).data);
        }
    }
    return TW_OK;
}

tw_status class_list_take(class_list *c, const char *const *names, tw_error *error)
{
    buffer text = {0};
    for (; *names; names++) {
        buffer_append(&text, *names, strlen(*names) + 1);
    }
    tw_status status =
        text.failed ? fail_memory(error) : class_list_open(c, buffer_slice(&text), true, error);
    buffer_free(&text);
    return status;
}

void class_list_free(class_list *c)
{
    buffer_free(&c->text);
    buffer_free(&c->names);
    buffer_free(&c->sorted);
}

tw_status class_list_find(const class_list *c, slice name, int64_t *label, tw_error *error)
{
    for (size_t low = 0, high = class_list_count(c); low < high;) {
        size_t middle = (low + high) / 2;
        int side = slice_compare(name_at(c, middle), name);
        if (side == 0) {
            *label = BUFFER_ITEMS(c->sorted, uint32_t)[middle];
            return TW_OK;
        }
        *(side < 0 ? &low : &high) = middle + (side < 0);
    }
    return fail(error, TW_INVALID, "the class \"%.*s\" is not among `classes`",
                (int)MIN(name.size, 200), name.data);
}
