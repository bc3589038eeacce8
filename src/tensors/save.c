#include "tensors/save.h"

#include "base/options.h"
#include "store/format/url.h"
#include "tensors/header.h"
#include "transfer/outgoing.h"

#include <stdlib.h>

/* Tensors that are the same in all but their names compare equal. */
static int compare_views(const tw_tensor *a, const tw_tensor *b)
{
    if (a->memory != b->memory) {
        return (uintptr_t)a->memory < (uintptr_t)b->memory ? -1 : 1;
    }
    if (a->on_host != b->on_host) {
        return a->on_host ? -1 : 1;
    }
    if (a->rank != b->rank) {
        return a->rank < b->rank ? -1 : 1;
    }
    int order = a->rank > 0 ? memcmp(a->shape, b->shape, a->rank * sizeof *a->shape) : 0;
    return order ? order : strcmp(a->dtype, b->dtype);
}

static int compare_numbers(const void *a, const void *b, void *context)
{
    const tw_tensor *tensors = context;
    size_t left = *(const size_t *)a;
    size_t right = *(const size_t *)b;
    int order = compare_views(&tensors[left], &tensors[right]);
    return order ? order : (left > right) - (left < right);
}

/* For each tensor, the first that is the same. NULL if memory runs out. */
static size_t *find_homes(const tw_tensor *tensors, size_t count)
{
    size_t *homes = calloc(2 * count + 1, sizeof *homes);
    if (!homes) {
        return NULL;
    }
    size_t *sorted = homes + count;
    for (size_t i = 0; i < count; i++) {
        sorted[i] = i;
    }
    qsort_r(sorted, count, sizeof *sorted, compare_numbers, (void *)tensors);
    for (size_t i = 0; i < count; i++) {
        const tw_tensor *t = &tensors[sorted[i]];
        bool is_tied = i > 0 && t->size > 0 && compare_views(&tensors[sorted[i - 1]], t) == 0;
        homes[sorted[i]] = is_tied ? homes[sorted[i - 1]] : sorted[i];
    }
    return homes;
}

static tw_status lay_out(tensor_file *f, const gpu *g, const tw_tensor *tensors,
                         const size_t *homes, const char *const *metadata, tw_error *error)
{
    for (size_t i = 0; i < f->count; i++) {
        const tw_tensor *t = &tensors[i];
        bool on_host = t->on_host || !g;
        uint64_t size = !homes || homes[i] == i ? t->size : 0;
        f->tensors[i] = (tw_tensor){.size = size, .memory = t->memory, .on_host = on_host};
        *(on_host ? &f->host_bytes : &f->gpu_bytes) += size;
    }
    f->order = header_order(f->tensors, f->count);
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): file_free has it */
    return f->order ? header_write(tensors, f->order, homes, f->count, metadata, &f->header, error)
                    : fail_memory(error);
}

tw_status file_describe(tensor_file *f, const gpu *g, const tw_tensor *tensors, size_t count,
                        const tw_save_options *options, tw_error *error)
{
    *f = (tensor_file){.count = count};
    TRY(header_check(tensors, count, error));
    f->tensors = calloc(count + 1, sizeof *tensors);
    size_t *homes = options->keep_ties ? find_homes(tensors, count) : NULL;
    tw_status status = f->tensors && (homes || !options->keep_ties)
                           ? lay_out(f, g, tensors, homes, options->metadata, error)
                           : fail_memory(error);
    free(homes);
    return status;
}

tw_status file_wait(const tensor_file *f, const gpu *g, void *stream, tw_error *error)
{
    gpu_enter(g);
    tw_status status = f->gpu_bytes > 0 ? gpu_stream_sync(stream, error) : TW_OK;
    gpu_leave(g);
    return status;
}

tw_status file_write(const tensor_file *f, tw_transfer *transfer, const char *address,
                     tw_error *error)
{
    /* The store would take it for a key, and the others refuse it themselves. */
    if (url_is_stored(address) && slice_ends_with(slice_of(address), slice_of("/"))) {
        return fail(error, TW_INVALID, "%s: this names a bucket or a folder; add a name", address);
    }
    outgoing from = {0};
    outgoing_add(&from, f->header.data, f->header.size, false);
    for (size_t i = 0; i < f->count; i++) {
        const tw_tensor *t = &f->tensors[f->order[i]];
        outgoing_add(&from, t->memory, t->size, !t->on_host);
    }
    tw_status status = transfer_write(transfer, address, &from, error);
    buffer_free(&from.runs);
    return status;
}

void file_free(tensor_file *f)
{
    buffer_free(&f->header);
    free(f->order);
    free(f->tensors);
    *f = (tensor_file){0};
}

tw_status tw_tensors_save(tw_transfer *transfer, const char *address, const tw_tensor *tensors,
                          size_t count, const tw_save_options *options, tw_error *error)
{
    tw_save_options given;
    TRY(options_read(&given, options, error));
    const gpu *g = transfer->engine.gpu;
    tensor_file f;
    tw_status status = file_describe(&f, g, tensors, count, &given, error);
    if (status == TW_OK) {
        status = file_wait(&f, g, given.stream, error);
    }
    if (status == TW_OK) {
        status = file_write(&f, transfer, address, error);
    } else {
        error_prefix(error, "%s", address);
    }
    file_free(&f);
    return status;
}
