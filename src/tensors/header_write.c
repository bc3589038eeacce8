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

static int add_text(const char *text, size_t size, void *out)
{
    buffer_append(out, text, size);
    return 0;
}

/* Takes over the reference. */
static void put_json(buffer *out, json_t *value)
{
    out->failed |= json_dump_callback(value, add_text, out, JSON_COMPACT | JSON_ENCODE_ANY) != 0;
    json_decref(value);
}

/* Starts a member of the header. */
static void put_name(buffer *out, const char *name)
{
    if (out->size > HEADER_LENGTH_BYTES + 1) {
        buffer_add_byte(out, ',');
    }
    size_t plain = 0;
    while ((uint8_t)name[plain] >= ' ' && name[plain] != '"' && name[plain] != '\\') {
        plain++;
    }
    if (name[plain]) {
        put_json(out, json_string(name));
    } else {
        buffer_add_byte(out, '"');
        buffer_append(out, name, plain);
        buffer_add_byte(out, '"');
    }
    buffer_add_byte(out, ':');
}

/* NULL if there are none. It sets `failed` if memory runs out. */
static char *describe_ties(const tw_tensor *tensors, const size_t *homes, size_t count,
                           bool *failed)
{
    json_t *ties = json_object();
    for (size_t i = 0; homes && i < count; i++) {
        if (homes[i] != i) {
            *failed |= json_object_set_new(ties, tensors[i].name,
                                           json_string(tensors[homes[i]].name)) != 0;
        }
    }
    char *text = json_object_size(ties) > 0 ? json_dumps(ties, JSON_COMPACT) : NULL;
    *failed |= json_object_size(ties) > 0 && !text;
    json_decref(ties);
    return text;
}

static tw_status put_metadata(buffer *out, const char *const *pairs, const char *ties,
                              tw_error *error)
{
    json_t *metadata = json_object();
    for (; pairs && pairs[0]; pairs += 2) {
        if (json_object_set_new(metadata, pairs[0], json_string(pairs[1])) != 0) {
            json_decref(metadata);
            return fail(error, TW_INVALID, "the metadata must be pairs of UTF-8 strings");
        }
    }
    /* The ties of a file that this metadata was copied from do not hold here. */
    json_object_del(metadata, TIES_KEY);
    out->failed |= ties && json_object_set_new(metadata, TIES_KEY, json_string(ties)) != 0;
    put_name(out, METADATA_KEY);
    put_json(out, metadata);
    return TW_OK;
}

/* It is printed, as a JSON tree of a model's experts would take ten times as long. */
static void put_tensor(buffer *out, const tw_tensor *t, uint64_t first)
{
    const tensor_type *type = tensor_type_named(t->dtype);
    put_name(out, t->name);
    buffer_add_text(out, "{\"dtype\":\"");
    buffer_add_text(out, type->code);
    buffer_add_text(out, "\",\"shape\":[");
    for (uint32_t i = 0; i < t->rank; i++) {
        buffer_add_text(out, i > 0 ? "," : "");
        buffer_add_number(out, (uint64_t)t->shape[i] * (i + 1 == t->rank ? type->packed : 1));
    }
    buffer_add_text(out, "],\"data_offsets\":[");
    buffer_add_number(out, first);
    buffer_add_byte(out, ',');
    buffer_add_number(out, first + t->size);
    buffer_add_text(out, "]}");
}

static tw_status end_header(buffer *out, tw_error *error)
{
    buffer_add_byte(out, '}');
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

tw_status header_check(const tw_tensor *tensors, size_t count, tw_error *error)
{
    name_table seen = {0};
    tw_status status = name_table_reserve(&seen, count) ? TW_OK : fail_memory(error);
    for (const tw_tensor *t = tensors; status == TW_OK && t < tensors + count; t++) {
        status = check_tensor(t, error);
        if (status == TW_OK && name_table_find(&seen, t->name) != NAME_ABSENT) {
            status = fail(error, TW_INVALID, "two tensors are named \"%s\"", t->name);
        }
        if (status == TW_OK && !name_table_add(&seen, t->name, 0)) {
            status = fail_memory(error);
        }
    }
    name_table_free(&seen);
    return status;
}

tw_status header_write(const tw_tensor *tensors, const size_t *order, const size_t *homes,
                       size_t count, const char *const *metadata, buffer *out, tw_error *error)
{
    buffer_extend(out, HEADER_LENGTH_BYTES);
    buffer_add_byte(out, '{');
    char *ties = describe_ties(tensors, homes, count, &out->failed);
    tw_status status = metadata || ties ? put_metadata(out, metadata, ties, error) : TW_OK;
    free(ties);
    TRY(status);
    uint64_t *firsts = calloc(count + 1, sizeof *firsts);
    if (!firsts) {
        return fail_memory(error);
    }
    uint64_t reached = 0;
    for (const size_t *i = order; i < order + count; i++) {
        firsts[*i] = reached;
        reached += !homes || homes[*i] == *i ? tensors[*i].size : 0;
    }
    for (size_t i = 0; i < count; i++) {
        if (!homes || homes[i] == i) {
            put_tensor(out, &tensors[i], firsts[i]);
        }
    }
    free(firsts);
    return end_header(out, error);
}
