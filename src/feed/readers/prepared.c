/* The format "prepared". */
#include "feed/readers/prepared.h"

#include "base/crc32c.h"
#include "feed/formats/names.h"

#include <jansson.h>
#include <stdlib.h>

#define MAGIC "TWPREP\r\n"
#define VERSION 1
#define INDEX_MAX_BYTES (4 * GIB)

typedef struct prepared_header {
    char magic[8];
    uint32_t version;
    uint32_t crc; /* of the rest of the header, and the index */
    uint64_t is_marker;
    uint64_t rows;
    uint64_t index_bytes;
} prepared_header;

#define SUMMED_FROM offsetof(prepared_header, is_marker)
#define VALUES_ALIGN 64

static uint64_t alignment_of(const field *f)
{
    return f->type.dtype ? f->type.dtype->bytes : 1;
}

/* ---- Writing ---- */

static json_t *field_as_json(const field *f)
{
    json_t *shape = json_array();
    json_t *classes = json_array();
    for (uint32_t i = 0; i < f->type.rank; i++) {
        json_array_append_new(shape, json_integer(f->type.shape[i]));
    }
    for (size_t at = 0; at < f->classes.size; at += strlen(f->classes.data + at) + 1) {
        json_array_append_new(classes, json_string(f->classes.data + at));
    }
    return json_pack("{ss si ss* so sb ss* so}", "name", f->name, "kind", (int)f->kind, "dtype",
                     f->type.dtype ? f->type.dtype->name : NULL, "shape", shape, "inline",
                     f->is_inline, "origin", f->origin, "classes", classes);
}

static void start_head(prepared_writer *w)
{
    json_t *fields = json_array();
    int failed = 0;
    for (unsigned i = 0; i < schema_count(w->schema); i++) {
        failed |= json_array_append_new(fields, field_as_json(schema_field(w->schema, i)));
    }
    char *text = failed ? NULL : json_dumps(fields, JSON_COMPACT);
    buffer_append(&w->head, &(prepared_header){MAGIC, VERSION}, sizeof(prepared_header));
    buffer_put_slice(&w->head, slice_of(text ? text : ""));
    w->head.failed |= !text;
    free(text);
    json_decref(fields);
}

static void pad(buffer *b, uint64_t alignment)
{
    static const char zeros[VALUES_ALIGN];
    buffer_append(b, zeros, align_up(b->size, alignment) - b->size);
}

void prepared_add_row(prepared_writer *w, const rows *from, uint32_t row, slice key)
{
    if (w->head.size == 0) {
        start_head(w);
    }
    buffer_put_slice(&w->head, key);
    for (unsigned i = 0; i < schema_count(w->schema); i++) {
        const field *f = schema_field(w->schema, i);
        slice value = rows_value(from, i, row);
        buffer_put_varint(&w->head, value.data ? value.size + 1 : 0);
        if (value.data) {
            pad(&w->values, f->is_inline ? 1 : alignment_of(f));
            buffer_add(f->is_inline ? &w->head : &w->values, value);
        }
    }
    w->rows++;
}

tw_status prepared_finish(prepared_writer *w, bool is_marker, tw_error *error)
{
    if (w->head.size == 0) {
        start_head(w);
    }
    pad(&w->head, VALUES_ALIGN);
    if (w->head.failed || w->values.failed) {
        return fail_memory(error);
    }
    prepared_header *h = BUFFER_ITEMS(w->head, prepared_header);
    h->is_marker = is_marker;
    h->rows = w->rows;
    h->index_bytes = w->head.size - sizeof *h;
    h->crc = crc32c(w->head.data + SUMMED_FROM, w->head.size - SUMMED_FROM);
    return TW_OK;
}

void prepared_free(prepared_writer *w)
{
    buffer_free(&w->head);
    buffer_free(&w->values);
    w->rows = 0;
}

/* ---- Reading ---- */

static file_role role_of(const reader_ops *format, slice name)
{
    return slice_is(name_extension(name), PREPARED_EXTENSION) ? ROLE_DATA : ROLE_NONE;
}

static tw_status fail_damaged(tw_error *error)
{
    return fail(error, TW_CORRUPT,
                "the file is truncated or damaged; remove it, and run tw.prepare again");
}

static tw_status add_field(schema *s, json_t *json, tw_error *error)
{
    field f = {0};
    int kind = 0;
    int is_inline = 0;
    const char *type = NULL;
    json_t *shape = NULL;
    json_t *classes = NULL;
    bool sound = json_unpack(json, "{ss si s?s so sb s?s so}", "name", &f.name, "kind", &kind,
                             "dtype", &type, "shape", &shape, "inline", &is_inline, "origin",
                             &f.origin, "classes", &classes) == 0 &&
                 kind >= 0 && kind <= TW_KIND_JSON && json_array_size(shape) <= TW_RANK_MAX;
    f.kind = (tw_kind)kind;
    f.is_inline = is_inline;
    f.type = (array_type){type ? dtype_named(type) : NULL, (uint32_t)json_array_size(shape)};
    for (uint32_t i = 0; sound && i < f.type.rank; i++) {
        sound = (f.type.shape[i] = json_integer_value(json_array_get(shape, i))) > 0;
    }
    bool has_numbers = f.kind == TW_KIND_NUMBER || f.kind == TW_KIND_LIST;
    if (!sound || has_numbers != (f.type.dtype != NULL) ||
        (f.is_inline && (f.kind != TW_KIND_NUMBER || array_bytes(&f.type) != sizeof(int64_t)))) {
        return fail_damaged(error);
    }
    buffer names = {0};
    for (size_t i = 0; i < json_array_size(classes); i++) {
        const char *name = json_string_value(json_array_get(classes, i));
        buffer_append(&names, name ? name : "", name ? strlen(name) + 1 : 1);
    }
    f.classes = buffer_slice(&names);
    tw_status status = names.failed ? fail_memory(error) : schema_add(s, &f, error);
    buffer_free(&names);
    return status;
}

static tw_status read_schema(slice text, schema *s, tw_error *error)
{
    json_t *fields = json_loadb(text.data, text.size, 0, NULL);
    tw_status status = json_array_size(fields) > 0 ? TW_OK : fail_damaged(error);
    for (size_t i = 0; status == TW_OK && i < json_array_size(fields); i++) {
        status = add_field(s, json_array_get(fields, i), error);
    }
    json_decref(fields);
    return status;
}

/* `*end` is where the value before it ends. */
static tw_status read_value(cursor *c, unsigned number, uint64_t file_bytes, uint64_t *end,
                            file_index *x, tw_error *error)
{
    const field *f = schema_field(&x->schema, number);
    uint64_t size = cursor_varint(c);
    if (size-- == 0) {
        return TW_OK;
    }
    uint64_t unit = f->type.dtype ? array_bytes(&f->type) : 1;
    if (f->kind == TW_KIND_NUMBER ? size != unit : size % unit != 0) {
        return fail_damaged(error);
    }
    if (f->is_inline) {
        int64_t value = 0;
        cursor_copy(c, &value, sizeof value);
        return index_add_number(x, number, value, error);
    }
    uint64_t start = align_up(*end, alignment_of(f));
    if (start > file_bytes || size > file_bytes - start) {
        return fail_damaged(error);
    }
    *end = start + size;
    return index_add_cell(x, number, start, size, error);
}

static tw_status read_index(const tw_file *file, const char *head, file_index *x, tw_error *error)
{
    const prepared_header *h = (const void *)head;
    uint64_t end = sizeof *h + h->index_bytes;
    if (h->crc != crc32c(head + SUMMED_FROM, end - SUMMED_FROM)) {
        return fail_damaged(error);
    }
    if (h->is_marker) {
        return fail(error, TW_INVALID,
                    "tw.prepare has not finished this dataset; run it again, and it goes on");
    }
    cursor c = {{head + sizeof *h, h->index_bytes}};
    TRY(read_schema(cursor_slice(&c), &x->schema, error));
    for (uint64_t row = 0; row < h->rows && !c.failed; row++) {
        slice key = cursor_slice(&c);
        for (unsigned i = 0; i < schema_count(&x->schema); i++) {
            TRY(read_value(&c, i, file->size, &end, x, error));
        }
        TRY(index_end_row(x, key, error));
    }
    return c.failed || end != file->size ? fail_damaged(error) : TW_OK;
}

static tw_status index_file(const index_request *request, file_index *x, tw_error *error)
{
    tw_file *file = request->file;
    prepared_header h;
    TRY(file_read(file, 0, sizeof h, &h, error));
    if (memcmp(h.magic, MAGIC, sizeof h.magic) != 0) {
        return fail(error, TW_CORRUPT, "tw.prepare did not write this file");
    }
    if (h.version > VERSION) {
        return fail(error, TW_UNSUPPORTED, "a later version prepared it; upgrade Tensorwell");
    }
    if (h.index_bytes > MIN(file->size - sizeof h, INDEX_MAX_BYTES)) {
        return fail_damaged(error);
    }
    char *head = malloc(sizeof h + h.index_bytes);
    if (!head) {
        return fail_memory(error);
    }
    memcpy(head, &h, sizeof h);
    tw_status status = file_read(file, sizeof h, h.index_bytes, head + sizeof h, error);
    status = status == TW_OK ? read_index(file, head, x, error) : status;
    free(head);
    return status;
}

const reader_ops prepared_reader = {
    .name = "prepared",
    .version = 1,
    .role_of = role_of,
    .index = index_file,
};
