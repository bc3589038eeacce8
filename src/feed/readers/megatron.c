/* The format "megatron": a .bin of tokens, and an .idx that says where each sequence lies. A sample
 * is a sequence, as in Megatron's IndexedDataset. That is a document, unless the documents were
 * split into sentences. */
#include "feed/readers/megatron.h"

#include "feed/formats/headers.h"
#include "feed/formats/names.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define SEQUENCES_AT_ONCE ((uint64_t)1 << 19)

static file_role role_of(const reader_ops *format, slice name)
{
    slice extension = name_extension(name);
    return slice_is(extension, "bin")   ? ROLE_DATA
           : slice_is(extension, "idx") ? ROLE_SIDE
                                        : ROLE_NONE;
}

tw_status tokens_given_dtype(const index_request *request, const dtype **given, tw_error *error)
{
    const char *name = request->options->dtype;
    *given = name ? dtype_named(name) : NULL;
    if (name && (!*given || !strchr("iu", (*given)->kind))) {
        return fail(error, TW_INVALID, "the dtype is \"%s\"; expected a name like uint16 or int32",
                    name);
    }
    return TW_OK;
}

/* Reads the first MEGATRON_HEADER_MAX_BYTES too. TW_NOT_FOUND if it is not listed. */
static tw_status open_index(const tw_file *bin, tw_file *idx, char *text, slice *start,
                            tw_error *error)
{
    char name[TW_KEY_BYTES + sizeof ".idx"];
    size_t size = strlen(bin->name);
    size -= slice_ends_with(slice_of(bin->name), slice_of(".bin")) ? strlen(".bin") : 0;
    snprintf(name, sizeof name, "%.*s.idx", (int)size, bin->name);
    TRY(file_open_sibling(bin, slice_of(name), idx, error));
    *start = (slice){text, MIN(idx->size, MEGATRON_HEADER_MAX_BYTES)};
    return start->size > 0 ? file_read(idx, 0, start->size, text, error) : TW_OK;
}

tw_status megatron_has_index(const index_request *request, bool *found, tw_error *error)
{
    tw_file idx = {0};
    char text[MEGATRON_HEADER_MAX_BYTES];
    slice start = {0};
    tw_status status = open_index(request->file, &idx, text, &start, error);
    *found = status == TW_OK && megatron_has_magic(start);
    return status == TW_NOT_FOUND && idx.failure.status == TW_OK ? TW_OK : status;
}

typedef struct sequence_lists {
    int64_t offsets[SEQUENCES_AT_ONCE];
    int32_t lengths[SEQUENCES_AT_ONCE];
} sequence_lists;

/* The sequences lie back to back, so their offsets prove the dtype and the lengths. */
static tw_status add_sequences(tw_file *idx, const megatron_header *h, sequence_lists *lists,
                               file_index *x, uint64_t *end, tw_error *error)
{
    uint64_t offsets_start = h->bytes + h->sequences * sizeof(int32_t);
    for (uint64_t first = 0; first < h->sequences; first += SEQUENCES_AT_ONCE) {
        uint64_t count = MIN(h->sequences - first, SEQUENCES_AT_ONCE);
        const tw_range ranges[] = {
            {h->bytes + first * sizeof(int32_t), count * sizeof(int32_t), lists->lengths},
            {offsets_start + first * sizeof(int64_t), count * sizeof(int64_t), lists->offsets}};
        TRY(tw_file_read(idx, ranges, COUNT_OF(ranges), error));
        for (uint64_t i = 0; i < count; i++) {
            if (lists->lengths[i] < 0 || (uint64_t)lists->offsets[i] != *end) {
                return fail(error, TW_CORRUPT,
                            "its .idx is damaged: sequence %" PRIu64 " has %" PRId32
                            " tokens at byte %" PRId64
                            ", but those before it, as %s, end at %" PRIu64,
                            first + i, lists->lengths[i], lists->offsets[i], h->dtype->name, *end);
            }
            uint64_t size = (uint64_t)lists->lengths[i] * h->dtype->bytes;
            TRY(index_add_cell(x, 0, *end, size, error));
            TRY(index_end_row(x, slice_of(""), error));
            *end += size;
        }
    }
    return TW_OK;
}

tw_status megatron_index(const index_request *request, file_index *x, tw_error *error)
{
    tw_file idx = {0};
    char text[MEGATRON_HEADER_MAX_BYTES];
    slice start = {0};
    megatron_header h;
    const dtype *given = NULL;
    TRY(tokens_given_dtype(request, &given, error));
    tw_status status = open_index(request->file, &idx, text, &start, error);
    if (status == TW_NOT_FOUND && idx.failure.status == TW_OK) {
        return fail(error, TW_CORRUPT,
                    "its .idx is missing; without one, give format=\"tokens\" and a dtype");
    }
    TRY(status);
    TRY(megatron_read_header(start, idx.size, &h, error));
    if (given) {
        TRY(megatron_check_dtype(&h, given, error));
    }
    TRY(schema_add(&x->schema, &(field){TOKENS_FIELD, TW_KIND_LIST, {h.dtype}}, error));
    sequence_lists *lists = malloc(sizeof *lists);
    uint64_t end = 0;
    status = lists ? add_sequences(&idx, &h, lists, x, &end, error) : fail_memory(error);
    free(lists);
    if (status == TW_OK && end != request->file->size) {
        return fail(error, TW_CORRUPT,
                    "the file is truncated, or is not the one that its .idx describes: it has "
                    "%" PRIu64 " bytes, and the index has %" PRIu64 " tokens of %s in %" PRIu64,
                    request->file->size, end / h.dtype->bytes, h.dtype->name, end);
    }
    return status;
}

bool tokens_widen(field *into, const field *other)
{
    /* Cells are used as they lie, so only a sign that no token reaches may differ. */
    const megatron_header first = {into->type.dtype};
    return megatron_check_dtype(&first, other->type.dtype, NULL) == TW_OK;
}

const reader_ops megatron_reader = {
    .name = "megatron",
    .version = 1,
    .role_of = role_of,
    .index = megatron_index,
    .widen = tokens_widen,
};
