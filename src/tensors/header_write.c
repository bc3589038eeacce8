#include "tensors/header.h"

#include "base/text.h"

#include <inttypes.h>
#include <stdlib.h>

/* A higher priority goes first. Among equals the host's tensors stay together, which saves kernel
 * launches. */
static uint64_t priority_of(const tw_tensor *t)
{
    uint64_t size = t->size | DIRECT_ALIGN;
    return 2 * (size & -size) + t->on_host;
}

static int compare_tensors(const void *a, const void *b, void *tensors)
{
    size_t left = *(const size_t *)a;
    size_t right = *(const size_t *)b;
    uint64_t left_priority = priority_of((const tw_tensor *)tensors + left);
    uint64_t right_priority = priority_of((const tw_tensor *)tensors + right);
    if (left_priority != right_priority) {
        return left_priority > right_priority ? -1 : 1;
    }
    return (left > right) - (left < right);
}

size_t *header_order(const tw_tensor *tensors, size_t count)
{
    size_t *order = calloc(count + 1, sizeof *order);
    for (size_t i = 0; order && i < count; i++) {
        order[i] = i;
    }
    if (order) {
        qsort_r(order, count, sizeof *order, compare_tensors, (void *)tensors);
    }
    return order;
}

static tw_status check_tensor(const tw_tensor *t, tw_error *error)
{
    if (!t->name || !text_is_utf8(slice_of(t->name)) || strcmp(t->name, METADATA_KEY) == 0) {
        return fail(error, TW_INVALID, "a tensor's name must be UTF-8, and not " METADATA_KEY);
    }
    const tensor_type *type = t->dtype ? tensor_type_named(t->dtype) : NULL;
    if (!type || (type->packed > 1 && t->rank == 0)) {
        return fail(error, TW_INVALID, "\"%s\" is of the type %s, which safetensors cannot hold",
                    t->name, t->dtype ? t->dtype : "NULL");
    }
    uint64_t bytes = 0;
    if (t->rank > TW_TENSOR_RANK_MAX || (t->rank > 0 && !t->shape) ||
        !shape_bytes(t->shape, t->rank, (uint64_t)type->bytes * type->packed, &bytes) ||
        bytes / type->packed != t->size || (t->size > 0 && !t->memory)) {
        return fail(error, TW_INVALID,
                    "\"%s\" needs memory, and a shape of at most %d lengths that fits its %" PRIu64
                    " bytes",
                    t->name, TW_TENSOR_RANK_MAX, t->size);
    }
    return TW_OK;
}

static tw_status add_metadata(json_t *header, const char *const *pairs, tw_error *error)
{
    json_t *metadata = json_object();
    if (json_object_set_new(header, METADATA_KEY, metadata) != 0) {
        return fail_memory(error);
    }
    for (; pairs[0]; pairs += 2) {
        if (json_object_set_new(metadata, pairs[0], json_string(pairs[1])) != 0) {
            return fail(error, TW_INVALID, "the metadata must be pairs of UTF-8 strings");
        }
    }
    return TW_OK;
}

static tw_status add_tensor(json_t *header, const tw_tensor *t, uint64_t first, tw_error *error)
{
    TRY(check_tensor(t, error));
    if (json_object_get(header, t->name)) {
        return fail(error, TW_INVALID, "two tensors are named \"%s\"", t->name);
    }
    const tensor_type *type = tensor_type_named(t->dtype);
    json_t *shape = json_array();
    for (uint32_t i = 0; i < t->rank; i++) {
        json_array_append_new(shape,
                              json_integer(t->shape[i] * (i + 1 == t->rank ? type->packed : 1)));
    }
    bool whole = json_array_size(shape) == t->rank;
    json_t *entry = json_pack("{ss so s[II]}", "dtype", type->code, "shape", shape, "data_offsets",
                              (json_int_t)first, (json_int_t)first + (json_int_t)t->size);
    return json_object_set_new(header, t->name, entry) == 0 && whole ? TW_OK : fail_memory(error);
}

static int add_text(const char *text, size_t size, void *out)
{
    buffer_append(out, text, size);
    return 0;
}

static tw_status put_header(const json_t *header, buffer *out, tw_error *error)
{
    buffer_extend(out, HEADER_LENGTH_BYTES);
    out->failed |= json_dump_callback(header, add_text, out, JSON_COMPACT) != 0;
    size_t padding = align_up(out->size, DIRECT_ALIGN) - out->size;
    char *spaces = buffer_extend(out, padding);
    if (out->failed) {
        return fail_memory(error);
    }
    memset(spaces, ' ', padding);
    uint64_t length = out->size - HEADER_LENGTH_BYTES;
    memcpy(out->data, &length, sizeof length);
    return length <= HEADER_MAX_BYTES
               ? TW_OK
               : fail(error, TW_INVALID,
                      "the names and the metadata take %" PRIu64 " bytes, and the limit is %d",
                      length, HEADER_MAX_BYTES);
}

tw_status header_write(const tw_tensor *tensors, const size_t *order, size_t count,
                       const char *const *metadata, buffer *out, tw_error *error)
{
    json_t *header = json_object();
    uint64_t *firsts = calloc(count + 1, sizeof *firsts);
    tw_status status = header && firsts ? TW_OK : fail_memory(error);
    for (size_t i = 1; status == TW_OK && i < count; i++) {
        firsts[order[i]] = firsts[order[i - 1]] + tensors[order[i - 1]].size;
    }
    if (status == TW_OK && metadata) {
        status = add_metadata(header, metadata, error);
    }
    for (size_t i = 0; status == TW_OK && i < count; i++) {
        status = add_tensor(header, &tensors[i], firsts[i], error);
    }
    if (status == TW_OK) {
        status = put_header(header, out, error);
    }
    json_decref(header);
    free(firsts);
    return status;
}
