#include "source/dataset.h"

#include "source/files.h"
#include "source/stored.h"

#include <stdlib.h>

#define SAMPLES_PER_POLL 4096

tw_status dataset_open(const dataset_request *request, dataset **opened, tw_error *error)
{
    *opened = NULL;
    dataset *d = calloc(1, sizeof *d);
    if (!d || !(d->keys = keys_new())) {
        free(d);
        return fail_memory(error);
    }
    tw_status status =
        (url_is_stored(request->address) ? stored_list : files_list)(d, request, error);
    if (status != TW_OK) {
        dataset_close(d);
        return status;
    }
    *opened = d;
    return TW_OK;
}

void dataset_close(dataset *d)
{
    if (d) {
        if (d->state) {
            d->ops->close(d);
        }
        buffer_free(&d->locations);
        buffer_free(&d->overflow);
        buffer_free(&d->uses);
        keys_release(d->keys);
        free(d);
    }
}

void dataset_name_sample(const dataset *d, uint64_t sample, tw_error *error)
{
    char key[TW_KEY_BYTES];
    if (keys_get(d->keys, sample, key, NULL) == TW_OK) {
        d->ops->name_key(d, key, error);
    }
}

tw_status dataset_add_sample(dataset *d, const dataset_request *request, slice key, tw_error *error)
{
    if (d->count == DATASET_SAMPLES_MAX) {
        return fail(error, TW_INVALID, "%s: a dataset holds at most %u samples", request->address,
                    DATASET_SAMPLES_MAX);
    }
    if (++d->count % SAMPLES_PER_POLL == 0 && request->interrupted &&
        request->interrupted(request->interrupted_context)) {
        return fail_cancelled(error);
    }
    TRY(keys_add(d->keys, key, error));
    return request->visit ? request->visit(request->context, slice_from(key, d->base_size), error)
                          : TW_OK;
}

tw_status dataset_add_location(dataset *d, location l, tw_error *error)
{
    bool first = BUFFER_COUNT(d->locations, location) < d->count;
    buffer *list = first ? &d->locations : &d->overflow;
    buffer_append(list, &l, sizeof l);
    if (list->failed) {
        return fail_memory(error);
    }
    d->bytes += l.size;
    if (!first) {
        location *head = &BUFFER_ITEMS(d->locations, location)[d->count - 1];
        uint32_t added = (uint32_t)BUFFER_COUNT(d->overflow, location);
        (head->next ? &BUFFER_ITEMS(d->overflow, location)[added - 2] : head)->next = added;
    }
    return TW_OK;
}
