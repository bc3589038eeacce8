#include "feed/scan/hive.h"

#include "base/text.h"
#include "feed/formats/names.h"

#define NULL_VALUE "__HIVE_DEFAULT_PARTITION__"

/* Goes through the partition folders in one file's name. */
typedef struct folder_walk {
    slice rest;
    slice name;
    slice value; /* its `data` is NULL for a null */
    char key[TW_KEY_BYTES];
    char decoded[TW_KEY_BYTES];
} folder_walk;

static tw_status begin_walk(folder_walk *w, const scan_table *t, uint64_t file, tw_error *error)
{
    TRY(name_of_object(t->dataset, t->files[file].object, w->key, &w->rest, error));
    w->rest.size -= name_last_part(w->rest).size;
    return TW_OK;
}

static bool next_folder(folder_walk *w)
{
    while (w->rest.size > 0) {
        slice value = text_cut(&w->rest, '/');
        size_t size = value.size;
        slice name = text_cut(&value, '=');
        if (name.size > 0 && name.size < size) {
            w->name = uri_decode(name, false, w->decoded);
            w->name.size = strnlen(w->name.data, w->name.size);
            w->decoded[w->name.size] = '\0';
            w->value = uri_decode(value, false, w->decoded + name.size + 1);
            w->value = slice_is(w->value, NULL_VALUE) ? (slice){0} : w->value;
            return true;
        }
    }
    return false;
}

static bool read_int32(slice text, int32_t *number)
{
    bool is_negative = text_skip(&text, "-");
    uint64_t size = 0;
    if (!text_number(text, &size) || size > (uint64_t)INT32_MAX + is_negative) {
        return false;
    }
    *number = (int32_t)(is_negative ? -(int64_t)size : (int64_t)size);
    return true;
}

static tw_status find_types(const scan_table *t, schema *fields, tw_error *error)
{
    for (uint64_t file = 0; file < t->file_count; file++) {
        folder_walk w;
        TRY(begin_walk(&w, t, file, error));
        while (next_folder(&w)) {
            if (schema_find(&t->schema, w.name) >= 0) {
                continue;
            }
            if (schema_find(fields, w.name) < 0) {
                field added = {w.name.data, TW_KIND_NUMBER, {dtype_named("int32")}};
                TRY(schema_add(fields, &added, error));
            }
            field *f = schema_field(fields, (unsigned)schema_find(fields, w.name));
            f->bytes += MAX(w.value.size, sizeof(int32_t)) *
                        (t->files[file + 1].first_row - t->files[file].first_row);
            if (w.value.data && !read_int32(w.value, &(int32_t){0})) {
                f->kind = TW_KIND_TEXT;
                f->type = (array_type){0};
            }
        }
    }
    return TW_OK;
}

static tw_status find_values(const scan_table *t, const schema *fields, rows *values,
                             tw_error *error)
{
    for (uint64_t file = 0; file < t->file_count; file++) {
        folder_walk w;
        TRY(begin_walk(&w, t, file, error));
        while (next_folder(&w)) {
            int column = w.value.data ? schema_find(fields, w.name) : -1;
            int32_t number = 0;
            if (column >= 0 && schema_field(fields, (unsigned)column)->kind == TW_KIND_TEXT) {
                rows_set(values, (unsigned)column, w.value);
            } else if (column >= 0 && read_int32(w.value, &number)) {
                rows_set(values, (unsigned)column, (slice){(const char *)&number, sizeof number});
            }
        }
        TRY(rows_end(values, error));
    }
    return TW_OK;
}

static tw_status find_all(const scan_table *t, schema *fields, joined_table *found, tw_error *error)
{
    /* There, a folder is a class, whatever its name. */
    if (t->format->is_one_per_file) {
        return TW_OK;
    }
    TRY(find_types(t, fields, error));
    if (schema_count(fields) == 0) {
        return TW_OK;
    }
    if (!(found->values = rows_new(schema_count(fields)))) {
        return fail_memory(error);
    }
    TRY(find_values(t, fields, found->values, error));
    for (unsigned i = 0; i < schema_count(fields); i++) {
        TRY(joined_add_field(found, *schema_field(fields, i), error));
    }
    return TW_OK;
}

tw_status hive_find_fields(const scan_table *t, joined_table *found, tw_error *error)
{
    schema fields = {0};
    tw_status status = find_all(t, &fields, found, error);
    schema_free(&fields);
    return status;
}
