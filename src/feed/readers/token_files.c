/* The format "tokens": files that are one run of token ids, raw or with the header of llm.c, LitGPT
 * or NumPy. Such a file says nothing of documents, so it is one sample. An array of two dimensions
 * has a sample in each row.
 *
 * They are addressable, unless an array is big-endian or in Fortran's order. */
#include "feed/formats/headers.h"
#include "feed/formats/names.h"
#include "feed/readers/megatron.h"

#include <inttypes.h>
#include <stdlib.h>

/* A longer run is cut into samples of this size. */
#define RUN_BYTES GIB
#define CONVERTED_RUN_BYTES (4 * MIB)

#define GROUP_BYTES (4 * MIB)

typedef struct token_layout {
    const dtype *dtype;
    uint64_t start;
    uint64_t row_bytes; /* 0 for one run */
    bool is_big_endian;
    bool is_fortran_order;
} token_layout;

static file_role role_of(const reader_ops *format, slice name)
{
    return name_is_among(name_extension(name), slice_of("bin;npy;ds;tokens")) ? ROLE_DATA
                                                                              : ROLE_NONE;
}

static tw_status read_npy(slice start, uint64_t size, token_layout *l, tw_error *error)
{
    npy_header h;
    TRY(npy_read_header(start, &h, error));
    if (!strchr("iu", h.type.dtype->kind) || h.type.rank < 1 || h.type.rank > 2) {
        char text[ARRAY_TEXT_BYTES];
        return fail(error, TW_INVALID,
                    "the array is %s, and tokens are integers in one or two dimensions; for other "
                    "arrays, give the Loader this address itself and `decode=tw.Arrays()`",
                    array_text(&h.type, text));
    }
    if (array_bytes(&h.type) != size - h.bytes) {
        return npy_fail_size(error);
    }
    array_type row = array_row(&h.type);
    *l = (token_layout){h.type.dtype, h.bytes, row.rank > 0 ? array_bytes(&row) : 0,
                        h.big_endian_at > 0, h.fortran_order_at > 0};
    return TW_OK;
}

static tw_status read_header(slice start, uint64_t size, token_layout *l, tw_error *error)
{
    file_header h = header_recognize(start, size);
    if (h.is_foreign) {
        return fail(error, TW_CORRUPT, "its header shows that this is not tokens, but %s",
                    h.format);
    }
    if (h.format && h.element_bytes == 0) {
        return fail(error, TW_CORRUPT,
                    "the file is truncated, or its size is otherwise not what its %s header says",
                    h.format);
    }
    *l = (token_layout){h.format ? dtype_of('u', h.element_bytes) : NULL, h.bytes};
    return TW_OK;
}

/* `given` may be NULL. */
static tw_status read_layout(tw_file *file, const dtype *given, token_layout *l, tw_error *error)
{
    char text[NPY_HEADER_MAX_BYTES];
    slice start = {text, MIN(file->size, sizeof text)};
    TRY(file_read(file, 0, start.size, text, error));
    TRY((npy_has_magic(start) ? read_npy : read_header)(start, file->size, l, error));
    if (l->dtype && given && given->bytes != l->dtype->bytes) {
        return fail(error, TW_INVALID,
                    "its header says that the tokens are %s, but the dtype is %s", l->dtype->name,
                    given->name);
    }
    l->dtype = l->dtype ? l->dtype : given;
    if (!l->dtype) {
        return fail(error, TW_INVALID,
                    "the file has no header and no .idx to say how wide a token is; give a dtype, "
                    "such as dtype=\"uint16\"");
    }
    if ((file->size - l->start) % l->dtype->bytes != 0) {
        return fail(error, TW_CORRUPT,
                    "its %" PRIu64 " bytes are no whole number of %s; it is truncated, or has "
                    "another dtype",
                    file->size - l->start, l->dtype->name);
    }
    return TW_OK;
}

/* A group's notes are the file's layout. */
static tw_status add_groups(const token_layout *l, uint64_t size, file_index *x, tw_error *error)
{
    uint64_t row_bytes = l->row_bytes ? l->row_bytes : CONVERTED_RUN_BYTES;
    uint64_t step = align_up(GROUP_BYTES, row_bytes);
    schema_field(&x->schema, 0)->bytes = size - l->start;
    buffer notes = {0};
    const uint64_t facts[] = {l->start, row_bytes, l->is_big_endian, l->is_fortran_order};
    for (size_t i = 0; i < COUNT_OF(facts); i++) {
        buffer_put_varint(&notes, facts[i]);
    }
    tw_status status = notes.failed ? fail_memory(error) : TW_OK;
    for (uint64_t at = l->start; status == TW_OK && at < size; at += step) {
        uint64_t bytes = MIN(step, size - at);
        status = index_add_group(x, (tw_row_group){divide_up(bytes, row_bytes), at, bytes},
                                 buffer_slice(&notes), error);
    }
    buffer_free(&notes);
    return status;
}

static tw_status index_file(const index_request *request, file_index *x, tw_error *error)
{
    bool has_index = false;
    TRY(megatron_has_index(request, &has_index, error));
    if (has_index) {
        return megatron_index(request, x, error);
    }
    const dtype *given = NULL;
    token_layout l;
    uint64_t size = request->file->size;
    TRY(tokens_given_dtype(request, &given, error));
    TRY(read_layout(request->file, given, &l, error));
    TRY(schema_add(&x->schema, &(field){TOKENS_FIELD, TW_KIND_LIST, {l.dtype}}, error));
    if (l.is_big_endian || l.is_fortran_order || request->wants_groups) {
        return add_groups(&l, size, x, error);
    }
    uint64_t step = l.row_bytes ? l.row_bytes : RUN_BYTES;
    for (uint64_t at = l.start; at < size; at += step) {
        TRY(index_add_cell(x, 0, at, MIN(step, size - at), error));
        TRY(index_end_row(x, slice_of(""), error));
    }
    return TW_OK;
}

/* ---- Arrays that must be converted. A group is one chunk. ---- */

static tw_status open_group(const group_request *request, void **state, tw_error *error)
{
    *state = (void *)request;
    return TW_OK;
}

/* Each column of the array has the group's rows back to back. */
static tw_status read_transposed(const group_request *request, const token_layout *l, char *to,
                                 tw_error *error)
{
    uint64_t element = l->dtype->bytes;
    uint64_t columns = l->row_bytes / element;
    uint64_t all_rows = (request->file->size - l->start) / l->row_bytes;
    uint64_t first = (request->group.offset - l->start) / l->row_bytes;
    uint64_t count = request->group.size / l->row_bytes;
    tw_range *ranges = calloc(columns, sizeof *ranges);
    char *stored = malloc(request->group.size);
    tw_status status = ranges && stored ? TW_OK : fail_memory(error);
    for (uint64_t i = 0; status == TW_OK && i < columns; i++) {
        ranges[i] = (tw_range){l->start + (i * all_rows + first) * element, count * element,
                               stored + i * count * element};
    }
    status = status == TW_OK ? tw_file_read(request->file, ranges, columns, error) : status;
    if (status == TW_OK) {
        npy_transpose(&(array_type){l->dtype, 2, {(int64_t)count, (int64_t)columns}}, stored, to);
    }
    free(ranges);
    free(stored);
    return status;
}

static tw_status read_group(const group_request *request, char *bytes, rows *out, tw_error *error)
{
    const tw_row_group *group = &request->group;
    cursor notes = {request->notes};
    token_layout l = {request->fields[0].type.dtype, cursor_varint(&notes)};
    l.row_bytes = cursor_varint(&notes);
    l.is_big_endian = cursor_varint(&notes);
    l.is_fortran_order = cursor_varint(&notes);
    if (notes.failed || !l.dtype || l.row_bytes < l.dtype->bytes || group->size % l.dtype->bytes) {
        return fail(error, TW_CORRUPT, "the manifest's note on its layout is damaged");
    }
    if (l.is_fortran_order) {
        TRY(read_transposed(request, &l, bytes, error));
    } else {
        TRY(file_read(request->file, group->offset, group->size, bytes, error));
    }
    if (l.is_big_endian) {
        npy_swap_bytes(l.dtype, bytes, group->size);
    }
    for (uint64_t at = request->first * l.row_bytes; at < group->size; at += l.row_bytes) {
        rows_set(out, 0, (slice){bytes + at, MIN(l.row_bytes, group->size - at)});
        TRY(rows_end(out, error));
    }
    return TW_OK;
}

static tw_status next_rows(void *state, rows *out, tw_error *error)
{
    const group_request *request = state;
    if (request->field_count == 0) {
        return rows_end(out, error);
    }
    if (request->group.size > MAX(request->bytes_max, 2 * GROUP_BYTES)) {
        return fail(error, TW_NO_MEMORY,
                    "a row of %" PRIu64 " bytes does not fit the memory budget",
                    request->group.size);
    }
    char *bytes = malloc(request->group.size);
    tw_status status = bytes ? read_group(request, bytes, out, error) : fail_memory(error);
    free(bytes);
    return status;
}

static void close_group(void *state)
{
}

const reader_ops tokens_reader = {
    .name = "tokens",
    .version = 1,
    .role_of = role_of,
    .index = index_file,
    .widen = tokens_widen,
    .open = open_group,
    .next = next_rows,
    .close = close_group,
};
