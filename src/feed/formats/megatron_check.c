#include "feed/formats/megatron_check.h"

#include "base/warning.h"
#include "feed/formats/headers.h"
#include "source/source.h"

#include <stdlib.h>

typedef char index_start[MEGATRON_HEADER_MAX_BYTES];

/* Gives the samples' object that an index describes, or their count if there is none. */
static tw_status find_tokens(const dataset *d, slice index_name, uint64_t *object, tw_error *error)
{
    char wanted[TW_KEY_BYTES];
    size_t stem_size = index_name.size - MIN(index_name.size, strlen("idx"));
    stpcpy(mempcpy(wanted, index_name.data, stem_size), "bin");
    *object = d->count;
    for (uint64_t low = 0, high = d->count; low < high;) {
        char key[TW_KEY_BYTES];
        slice name;
        uint64_t middle = (low + high) / 2;
        TRY(name_of_object(d, middle, key, &name, error));
        int order = slice_compare(name, slice_of(wanted));
        *object = order == 0 ? middle : *object;
        *(order < 0 ? &low : &high) = middle + (order < 0);
    }
    return TW_OK;
}

static size_t start_bytes(const dataset *indexes, uint64_t i)
{
    return MIN(dataset_sample_bytes(indexes, i), sizeof(index_start));
}

static tw_status check_indexes(const samples *s, const dataset *indexes, host_reader *reader,
                               index_start *starts, tw_error *error)
{
    TRY(host_reader_open(reader, indexes, s->stop, error));
    for (uint64_t i = 0; i < indexes->count; i++) {
        TRY(slicer_add_object(&reader->slicer, i, false, error));
        TRY(slicer_add_ranges(&reader->slicer, i, 0, start_bytes(indexes, i), (uintptr_t)starts[i],
                              &reader->ranges, error));
    }
    TRY(host_reader_run(reader, error));
    for (uint64_t i = 0; i < indexes->count; i++) {
        char key[TW_KEY_BYTES];
        slice name;
        uint64_t object = 0;
        megatron_header h;
        TRY(name_of_object(indexes, i, key, &name, error));
        TRY(find_tokens(s->dataset, name, &object, error));
        if (object < s->dataset->count &&
            megatron_read_header((slice){starts[i], start_bytes(indexes, i)},
                                 dataset_sample_bytes(indexes, i), &h, NULL) == TW_OK) {
            TRY(dataset_blame(s->dataset, object, megatron_check_dtype(&h, s->type.dtype, error),
                              error));
        }
    }
    return TW_OK;
}

tw_status megatron_check_samples(const samples *s, const samples_request *request, tw_error *error)
{
    const char *glob = request->options->glob;
    const char *pattern = glob ? glob : request->address;
    /* Any other pattern has taken the indexes too, and their headers have been refused. */
    if (!slice_ends_with(slice_of(pattern), slice_of(".bin")) || s->type.dtype->bytes == 1) {
        return TW_OK;
    }
    char *changed = strdup(pattern);
    if (!changed) {
        return fail_memory(error);
    }
    stpcpy(changed + strlen(changed) - strlen("bin"), "idx");
    dataset_request listing = {.address = glob ? request->address : changed,
                               .store = request->store,
                               .glob = glob ? changed : NULL,
                               .cache_dir = request->options->cache_dir,
                               .cache_bytes = request->options->cache_bytes,
                               .stop = s->stop};
    dataset *indexes = NULL;
    tw_error cause;
    tw_status status = dataset_open(&listing, &indexes, &cause);
    free(changed);
    /* A user who may read only the tokens can still do so. */
    if (status == TW_DENIED) {
        warning_print("the dtype is not checked against Megatron's index: %s", cause.message);
    }
    if (status != TW_OK) {
        return status == TW_NOT_FOUND || status == TW_DENIED ? TW_OK : error_copy(error, &cause);
    }
    host_reader reader = {0};
    index_start *starts = calloc(indexes->count, sizeof *starts);
    status = starts ? check_indexes(s, indexes, &reader, starts, error) : fail_memory(error);
    host_reader_close(&reader);
    free(starts);
    dataset_close(indexes);
    return status;
}
