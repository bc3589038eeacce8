#include "feed/readers/arrow.h"

#include "base/options.h"
#include "feed/formats/names.h"
#include "feed/readers/arrow_column.h"

#include <errno.h>
#include <stdlib.h>

struct tw_index {
    file_index *found;
};

typedef struct arrow_cursor {
    const group_request *request;
    tw_group_read read;
    struct ArrowArrayStream stream;
} arrow_cursor;

static const tw_format *format_of(const reader_ops *ops)
{
    return &((const arrow_reader *)ops)->format;
}

static file_role role_of(const reader_ops *ops, slice name)
{
    const char *endings = format_of(ops)->endings;
    /* In a name like pandas' df.parquet.gzip, the compression is that of the pages. */
    slice ending = name_extension(name_without_compression(name));
    return endings && name_is_among(ending, slice_of(endings)) ? ROLE_DATA : ROLE_NONE;
}

/* ---- Indexing ---- */

tw_status tw_index_set_schema(tw_index *x, const struct ArrowSchema *given, const uint64_t *bytes,
                              tw_error *error)
{
    if (strcmp(given->format, "+s") != 0) {
        return fail(error, TW_INVALID, "a schema must be a struct of the fields");
    }
    schema_free(&x->found->schema);
    for (int64_t i = 0; i < given->n_children; i++) {
        arrow_field described;
        TRY(arrow_describe(given->children[i], &described, error));
        described.field.bytes = bytes ? bytes[i] : 0;
        TRY(schema_add(&x->found->schema, &described.field, error));
    }
    return TW_OK;
}

tw_status tw_index_add_group(tw_index *x, const tw_row_group *group, tw_error *error)
{
    return index_add_group(x->found, *group, (slice){0}, error);
}

static tw_status index_file(const index_request *request, file_index *x, tw_error *error)
{
    const tw_format *f = format_of(request->format);
    return f->index(f->context, request->file, &(tw_index){x}, error);
}

/* pandas gives a column the type `null` in a file where it has no value. */
static bool widen(field *into, const field *other)
{
    if (!arrow_is_null_type(into) || other->origin || other->classes.size > 0) {
        return arrow_is_null_type(other);
    }
    into->kind = other->kind;
    into->type = other->type;
    into->origin = NULL;
    return true;
}

/* ---- Reading ---- */

/* The caller frees the list of fields, even after a failure. */
static tw_status describe_read(const group_request *request, tw_group_read *read, tw_error *error)
{
    const char **names = (const char **)calloc(request->field_count + 1, sizeof *names);
    for (unsigned i = 0; names && i < request->field_count; i++) {
        names[i] = request->fields[i].name;
    }
    *read =
        (tw_group_read){request->file, request->group, request->first, names, request->bytes_max};
    return names ? TW_OK : fail_memory(error);
}

static tw_status measure_group(const group_request *request, uint64_t *bytes, tw_error *error)
{
    const tw_format *f = format_of(request->format);
    tw_group_read read;
    TRY(describe_read(request, &read, error));
    tw_status status = f->measure(f->context, &read, bytes, error);
    free((void *)read.fields);
    return status;
}

static tw_status open_group(const group_request *request, void **state, tw_error *error)
{
    arrow_cursor *c = *state = calloc(1, sizeof *c);
    TRY(c ? describe_read(request, &c->read, error) : fail_memory(error));
    c->request = request;
    const tw_format *f = format_of(request->format);
    return f->read(f->context, &c->read, &c->stream, error);
}

static tw_status check_stream(struct ArrowArrayStream *stream, int code, tw_error *error)
{
    if (code == 0) {
        return TW_OK;
    }
    const char *message = stream->get_last_error(stream);
    tw_status status = code == ENOMEM ? TW_NO_MEMORY : code == EINVAL ? TW_CORRUPT : TW_IO;
    return fail(error, code == ECANCELED ? TW_CANCELLED : status, "%s",
                message ? message : strerrordesc_np(code));
}

static void release_array(void *owner)
{
    struct ArrowArray *array = owner;
    if (array->release) {
        array->release(array);
    }
    free(array);
}

static tw_status take_columns(const arrow_cursor *c, const struct ArrowSchema *types, rows *to,
                              tw_error *error)
{
    const struct ArrowArray *array = to->owner;
    if (array->n_children != types->n_children || array->length > INT32_MAX) {
        return fail(error, TW_INVALID, "a record batch does not fit its schema");
    }
    to->count = (uint32_t)array->length;
    for (unsigned column = 0; column < to->column_count; column++) {
        const field *f = &c->request->fields[column];
        int64_t child = 0;
        while (child < types->n_children && strcmp(types->children[child]->name, f->name) != 0) {
            child++;
        }
        bool found = child < types->n_children;
        TRY(arrow_take_column(f, found ? types->children[child] : NULL,
                              found ? array->children[child] : NULL, array->offset, to, column,
                              error));
    }
    return TW_OK;
}

static tw_status next_rows(void *state, rows *to, tw_error *error)
{
    arrow_cursor *c = state;
    struct ArrowArray *array = to->owner = calloc(1, sizeof *array);
    if (!array) {
        return fail_memory(error);
    }
    to->release = release_array;
    do {
        if (array->release) {
            array->release(array);
        }
        TRY(check_stream(&c->stream, c->stream.get_next(&c->stream, array), error));
    } while (array->release && array->length == 0);
    if (!array->release) {
        return TW_OK;
    }
    struct ArrowSchema types = {0};
    TRY(check_stream(&c->stream, c->stream.get_schema(&c->stream, &types), error));
    tw_status status = take_columns(c, &types, to, error);
    types.release(&types);
    return status;
}

static void close_group(void *state)
{
    arrow_cursor *c = state;
    if (c->stream.release) {
        c->stream.release(&c->stream);
    }
    free((void *)c->read.fields);
    free(c);
}

tw_status arrow_reader_init(arrow_reader *a, const tw_format *format, tw_error *error)
{
    TRY(options_read(&a->format, format, error));
    if (!a->format.name || !a->format.index || !a->format.read) {
        return fail(error, TW_INVALID, "a format needs a name, `index` and `read`");
    }
    a->ops = (reader_ops){.name = a->format.name,
                          .version = a->format.version,
                          .role_of = role_of,
                          .index = index_file,
                          .widen = widen,
                          .open = open_group,
                          .next = next_rows,
                          .close = close_group,
                          .measure = a->format.measure ? measure_group : NULL};
    return TW_OK;
}

/* ---- Where nobody supplies them, these two say how to get them ---- */

static tw_status fail_unsupplied(const index_request *request, file_index *x, tw_error *error)
{
    return fail(error, TW_UNSUPPORTED,
                "pyarrow reads this format: use the Python package, after `pip install "
                "tensorwell[parquet]`, or supply a tw_format");
}

const arrow_reader parquet_placeholder = {
    {.name = "parquet", .role_of = role_of, .index = fail_unsupplied}, {.endings = "parquet;pq"}};
const arrow_reader arrow_placeholder = {
    {.name = "arrow", .role_of = role_of, .index = fail_unsupplied},
    {.endings = "arrow;arrows;feather;ipc"}};
