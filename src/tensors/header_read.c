#include "tensors/header.h"

#include "base/text.h"

#include <inttypes.h>
#include <stdlib.h>

#define LFS_POINTER "version https://git-lfs"
#define LFS_ADVICE "this is a Git LFS pointer, not the file itself; run `git lfs pull`"

static const struct {
    const char *start;
    const char *cause;
} other_formats[] = {
    {LFS_POINTER, LFS_ADVICE},
    {"PK\3\4", "this is a zip archive, as torch.save writes, not a safetensors file"},
    {"\x80\2", "this is a pickle, not a safetensors file"},
    {"GGUF", "this is a GGUF file, not a safetensors file"},
    {"<", "this is a web page or an XML error, not a safetensors file; download it again"},
    {"{", "this is JSON, not a safetensors file; an index's name ends in .index.json"},
};

tw_status header_measure(slice start, uint64_t file_bytes, uint64_t *end, tw_error *error)
{
    if (start.size < HEADER_LENGTH_BYTES) {
        return fail(error, TW_CORRUPT, "the file is truncated: it has %zu bytes", start.size);
    }
    uint64_t length = 0;
    memcpy(&length, start.data, sizeof length);
    for (size_t i = 0; length > HEADER_MAX_BYTES && i < COUNT_OF(other_formats); i++) {
        if (slice_starts_with(start, slice_of(other_formats[i].start))) {
            return fail(error, TW_CORRUPT, "%s", other_formats[i].cause);
        }
    }
    if (length > HEADER_MAX_BYTES) {
        return fail(error, TW_CORRUPT,
                    "the header claims %" PRIu64 " bytes, and the limit is %d; this is damaged, or "
                    "not a safetensors file",
                    length, HEADER_MAX_BYTES);
    }
    *end = HEADER_LENGTH_BYTES + length;
    if (*end > file_bytes) {
        return fail(error, TW_CORRUPT,
                    "the file is truncated: it has %" PRIu64 " bytes, and its header alone needs "
                    "%" PRIu64,
                    file_bytes, *end);
    }
    return TW_OK;
}

tw_status parse_json_object(slice text, const char *what, json_t **parsed, tw_error *error)
{
    json_error_t cause;
    *parsed = json_loadb(text.data, text.size, JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, &cause);
    if (json_is_object(*parsed)) {
        return TW_OK;
    }
    char shown[4 * sizeof cause.text];
    const char *problem =
        *parsed ? "it is not an object" : text_printable(slice_of(cause.text), shown, sizeof shown);
    json_decref(*parsed);
    *parsed = NULL;
    return slice_starts_with(text, slice_of(LFS_POINTER))
               ? fail(error, TW_CORRUPT, LFS_ADVICE)
               : fail(error, TW_CORRUPT, "the %s is malformed JSON at byte %d: %s", what,
                      cause.position, problem);
}

static bool take_numbers(const json_t *array, int64_t *numbers, size_t most)
{
    bool sound = json_is_array(array) && json_array_size(array) <= most;
    for (size_t i = 0; sound && i < json_array_size(array); i++) {
        numbers[i] = json_integer_value(json_array_get(array, i));
        sound = json_is_integer(json_array_get(array, i)) && numbers[i] >= 0;
    }
    return sound;
}

static tw_status load_entry(const char *name, const json_t *value, file_header *h, tw_error *error)
{
    const json_t *lengths = json_object_get(value, "shape");
    const char *code = json_string_value(json_object_get(value, "dtype"));
    int64_t shape[TW_TENSOR_RANK_MAX];
    int64_t offsets[2] = {0, -1};
    if (!code || !take_numbers(lengths, shape, TW_TENSOR_RANK_MAX) ||
        !take_numbers(json_object_get(value, "data_offsets"), offsets, 2) ||
        offsets[0] > offsets[1]) {
        return fail(error, TW_CORRUPT,
                    "the header is malformed: \"%s\" needs a dtype, a shape of at most %d lengths, "
                    "and two data_offsets in order",
                    name, TW_TENSOR_RANK_MAX);
    }
    header_add_entry(h, slice_of(name), slice_of(code), shape, (uint32_t)json_array_size(lengths),
                     offsets);
    return TW_OK;
}

tw_status header_load(slice text, file_header *h, tw_error *error)
{
    json_t *all = NULL;
    TRY(parse_json_object(text, "header", &all, error));
    tw_status status = TW_OK;
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach (all, name, value) {
        if (strcmp(name, METADATA_KEY) == 0) {
            h->metadata = json_incref(value);
        } else if (status == TW_OK) {
            status = load_entry(name, value, h, error);
        }
    }
    json_decref(all);
    return status;
}

static tw_status check_entry(file_header *h, header_entry *e, tw_error *error)
{
    const char *name = header_name(h, e);
    int64_t *shape = BUFFER_ITEMS(h->lengths, int64_t) + e->shape_at;
    e->type = tensor_type_coded(name + strlen(name) + 1);
    if (e->type && e->type->packed > 1) {
        if (e->rank > 0 && shape[e->rank - 1] % e->type->packed == 0) {
            shape[e->rank - 1] /= e->type->packed;
        } else {
            e->type = NULL;
        }
    }
    uint64_t bytes = e->end - e->first;
    if (e->type && !shape_bytes(shape, e->rank, e->type->bytes, &bytes)) {
        return fail(error, TW_CORRUPT, "the header is malformed: the shape of \"%s\" overflows",
                    name);
    }
    if (bytes != e->end - e->first) {
        return fail(error, TW_CORRUPT,
                    "the header is malformed: the shape of \"%s\" needs %" PRIu64
                    " bytes, and its offsets give %" PRIu64,
                    name, bytes, e->end - e->first);
    }
    return TW_OK;
}

typedef struct tensor_span {
    uint64_t first;
    uint64_t end;
    const char *name;
} tensor_span;

static int compare_spans(const void *a, const void *b)
{
    const tensor_span *left = a;
    const tensor_span *right = b;
    if (left->first != right->first) {
        return left->first < right->first ? -1 : 1;
    }
    return (left->end > right->end) - (left->end < right->end);
}

static tw_status check_cover(tensor_span *spans, size_t count, uint64_t data_bytes, tw_error *error)
{
    qsort(spans, count, sizeof *spans, compare_spans);
    uint64_t reached = 0;
    for (const tensor_span *p = spans; p < spans + count; reached = p++->end) {
        if (p->first < reached) {
            return fail(error, TW_CORRUPT, "the header is malformed: \"%s\" and \"%s\" overlap",
                        p[-1].name, p->name);
        }
        if (p->first > reached) {
            return fail(error, TW_CORRUPT,
                        "the header is malformed: its offsets leave a gap before \"%s\"", p->name);
        }
    }
    if (reached != data_bytes) {
        return fail(error, TW_CORRUPT,
                    "the file is %s: it has %" PRIu64 " bytes of data, and its header describes "
                    "%" PRIu64,
                    reached > data_bytes ? "truncated" : "too long", data_bytes, reached);
    }
    return TW_OK;
}

static bool holds_only_strings(json_t *object)
{
    bool sound = json_is_object(object);
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach (object, key, value) {
        sound &= json_is_string(value);
    }
    return sound;
}

static tw_status check_metadata(file_header *h, tw_error *error)
{
    if (h->metadata && !json_is_null(h->metadata) && !holds_only_strings(h->metadata)) {
        return fail(error, TW_CORRUPT,
                    "the header is malformed: " METADATA_KEY " must map names to strings");
    }
    const char *ties = json_string_value(json_object_get(h->metadata, TIES_KEY));
    if (!ties) {
        return TW_OK;
    }
    h->ties = json_loads(ties, 0, NULL);
    json_object_del(h->metadata, TIES_KEY);
    return holds_only_strings(h->ties)
               ? TW_OK
               : fail(error, TW_CORRUPT,
                      "the header is malformed: " TIES_KEY " must map names to names");
}

static tw_status check_entries(file_header *h, tensor_span *spans, uint64_t data_bytes,
                               tw_error *error)
{
    size_t count = BUFFER_COUNT(h->entries, header_entry);
    if (!name_table_reserve(&h->numbers, count)) {
        return fail_memory(error);
    }
    for (size_t i = 0; i < count; i++) {
        header_entry *e = &BUFFER_ITEMS(h->entries, header_entry)[i];
        const char *name = header_name(h, e);
        if (name_table_find(&h->numbers, name) != NAME_ABSENT) {
            return fail(error, TW_CORRUPT, "the header is malformed: \"%s\" is a duplicate name",
                        name);
        }
        if (!name_table_add(&h->numbers, name, i)) {
            return fail_memory(error);
        }
        TRY(check_entry(h, e, error));
        spans[i] = (tensor_span){e->first, e->end, name};
    }
    return check_cover(spans, count, data_bytes, error);
}

tw_status header_parse(slice start, uint64_t file_bytes, file_header *h, tw_error *error)
{
    slice text = slice_from(start, HEADER_LENGTH_BYTES);
    if (!header_scan(text, h)) {
        header_free(h);
        TRY(header_load(text, h, error));
    }
    if (h->entries.failed || h->text.failed || h->lengths.failed) {
        return fail_memory(error);
    }
    TRY(check_metadata(h, error));
    tensor_span *spans = calloc(BUFFER_COUNT(h->entries, header_entry) + 1, sizeof *spans);
    tw_status status =
        spans ? check_entries(h, spans, file_bytes - start.size, error) : fail_memory(error);
    free(spans);
    return status;
}

void header_free(file_header *h)
{
    buffer_free(&h->entries);
    buffer_free(&h->text);
    buffer_free(&h->lengths);
    name_table_free(&h->numbers);
    json_decref(h->metadata);
    json_decref(h->ties);
    *h = (file_header){0};
}
