/* Reads the headers of a model's files, and lists the tensors in them. */
#include "base/interrupt.h"
#include "base/options.h"
#include "tensors/shards.h"

#include <stdlib.h>

/* Most headers fit, and so take one read. */
#define FIRST_READ_BYTES (64 * KIB)

/* Each of the two rounds reads from all files at once. */
static tw_status read_headers(tw_tensors *t, tw_error *error)
{
    const dataset *d = t->objects->dataset;
    shard *shards = BUFFER_ITEMS(t->shards, shard);
    size_t count = BUFFER_COUNT(t->shards, shard);
    for (size_t i = 0; i < count; i++) {
        uint64_t size = MIN(dataset_sample_bytes(d, shards[i].object), FIRST_READ_BYTES);
        TRY(shards_queue_start(t, shards[i].object, size, &shards[i].start, error));
    }
    TRY(host_reader_run(&t->host_reader, error));
    for (size_t i = 0; i < count; i++) {
        shard *s = &shards[i];
        tw_status status = header_measure(
            buffer_slice(&s->start), dataset_sample_bytes(d, s->object), &s->data_offset, error);
        TRY(dataset_blame(d, s->object, status, error));
        if (s->data_offset > s->start.size) {
            TRY(shards_queue_start(t, s->object, s->data_offset, &s->start, error));
        }
    }
    TRY(host_reader_run(&t->host_reader, error));
    for (size_t i = 0; i < count; i++) {
        shard *s = &shards[i];
        tw_status status = header_parse((slice){s->start.data, s->data_offset},
                                        dataset_sample_bytes(d, s->object), &s->header, error);
        TRY(dataset_blame(d, s->object, status, error));
        buffer_free(&s->start);
    }
    return TW_OK;
}

static tw_status add_tensor(tw_tensors *t, const shard *s, const char *name, header_entry *e,
                            tw_error *error)
{
    const char *home = json_string_value(json_object_get(t->weight_map, name));
    if ((home && strcmp(shards_plain_name(home), s->name) != 0) ||
        !selection_takes(&t->selection, name)) {
        return TW_OK;
    }
    const stored_tensor *earlier = (const stored_tensor *)tw_tensors_find(t, name);
    if (earlier) {
        return fail(error, TW_INVALID, "%s holds \"%s\" too; name one file, or an index",
                    earlier->shard->name, name);
    }
    if (!e->type) {
        const char *own = header_name(&s->header, e);
        return fail(error, TW_UNSUPPORTED,
                    "no framework has the type and shape of \"%s\", which is %s; `names` can leave "
                    "it out",
                    name, own + strlen(own) + 1);
    }
    const int64_t *shape = BUFFER_ITEMS(s->header.lengths, int64_t) + e->shape_at;
    stored_tensor added = {{name, e->type->name, shape, e->rank, e->end - e->first},
                           s,
                           s->data_offset + e->first,
                           e->type->bytes,
                           e->opened_as};
    e->opened_as = e->opened_as ? e->opened_as : name;
    size_t number = BUFFER_COUNT(t->tensors, stored_tensor);
    buffer_append(&t->tensors, &added, sizeof added);
    return !t->tensors.failed && name_table_add(&t->numbers, name, number) ? TW_OK
                                                                           : fail_memory(error);
}

static tw_status add_tensors(tw_tensors *t, const shard *s, tw_error *error)
{
    const file_header *h = &s->header;
    header_entry *entries = BUFFER_ITEMS(h->entries, header_entry);
    if (!name_table_reserve(&t->numbers, BUFFER_COUNT(h->entries, header_entry))) {
        return fail_memory(error);
    }
    json_object_update_missing(t->metadata, h->metadata);
    for (size_t i = 0; i < BUFFER_COUNT(h->entries, header_entry); i++) {
        TRY(add_tensor(t, s, header_name(h, &entries[i]), &entries[i], error));
    }
    /* Another tool may have copied the metadata to a file with other tensors. */
    const char *name = NULL;
    json_t *home = NULL;
    json_object_foreach (h->ties, name, home) {
        size_t number = name_table_find(&h->numbers, json_string_value(home));
        if (number != NAME_ABSENT && name_table_find(&h->numbers, name) == NAME_ABSENT) {
            TRY(add_tensor(t, s, name, &entries[number], error));
        }
    }
    return TW_OK;
}

static tw_status check_complete(tw_tensors *t, tw_error *error)
{
    const char *name = NULL;
    json_t *file = NULL;
    json_object_foreach (t->weight_map, name, file) {
        if (!tw_tensors_find(t, name) && selection_takes(&t->selection, name)) {
            return fail(error, TW_CORRUPT, "the index puts \"%s\" in %s, which does not hold it",
                        name, json_string_value(file));
        }
    }
    return selection_check(&t->selection, error);
}

static tw_status open_all(tw_tensors *t, tw_transfer *transfer, const char *address,
                          const tw_tensors_options *options, tw_error *error)
{
    t->metadata = json_object();
    if (!t->metadata) {
        return fail_memory(error);
    }
    TRY(selection_open(&t->selection, error));
    TRY(shards_find(t, transfer, address, options, error));
    TRY(read_headers(t, error));
    for (size_t i = 0; i < BUFFER_COUNT(t->shards, shard); i++) {
        const shard *s = &BUFFER_ITEMS(t->shards, shard)[i];
        TRY(dataset_blame(t->objects->dataset, s->object, add_tensors(t, s, error), error));
    }
    tw_status status = check_complete(t, error);
    if (status != TW_OK) {
        error_prefix(error, "%s", address);
    }
    return status;
}

tw_status tw_tensors_open(tw_transfer *transfer, const char *address,
                          const tw_tensors_options *options, tw_tensors **opened, tw_error *error)
{
    tw_tensors_options given;
    *opened = NULL;
    TRY(options_read(&given, options, error));
    tw_tensors *t = *opened = calloc(1, sizeof *t);
    if (!t) {
        return fail_memory(error);
    }
    t->selection.names = given.names;
    interrupter outer = transfer_watch(&transfer->engine);
    tw_status status = open_all(t, transfer, address, &given, error);
    interrupt_watch(outer);
    host_reader_close(&t->host_reader);
    selection_close(&t->selection);
    json_decref(t->index);
    if (status != TW_OK) {
        tw_tensors_close(t);
        *opened = NULL;
    }
    return status;
}

const tw_tensor *tw_tensors_get(const tw_tensors *t, size_t index)
{
    return index < BUFFER_COUNT(t->tensors, stored_tensor)
               ? &BUFFER_ITEMS(t->tensors, stored_tensor)[index].tensor
               : NULL;
}

const tw_tensor *tw_tensors_find(const tw_tensors *t, const char *name)
{
    return name ? tw_tensors_get(t, name_table_find(&t->numbers, name)) : NULL;
}

const char *tw_tensors_tied_to(const tw_tensors *t, size_t index)
{
    const stored_tensor *found = (const stored_tensor *)tw_tensors_get(t, index);
    return found ? found->tied_to : NULL;
}

const char *tw_tensors_metadata(const tw_tensors *t, const char *key)
{
    return json_string_value(json_object_get(t->metadata, key));
}

char *tw_tensors_metadata_json(const tw_tensors *t)
{
    return json_dumps(t->metadata, 0);
}

void tw_tensors_get_stats(tw_tensors *t, tw_transfer_stats *stats)
{
    engine_get_stats(t->objects->engine, t->objects->dataset, stats);
}

void tw_tensors_close(tw_tensors *t)
{
    if (!t) {
        return;
    }
    for (size_t i = 0; i < BUFFER_COUNT(t->shards, shard); i++) {
        shard *s = &BUFFER_ITEMS(t->shards, shard)[i];
        free(s->name);
        buffer_free(&s->start);
        header_free(&s->header);
    }
    buffer_free(&t->tensors);
    buffer_free(&t->shards);
    name_table_free(&t->numbers);
    json_decref(t->metadata);
    tw_object_close(t->objects);
    free(t);
}
