#include "feed/decoders/decoding.h"

#include <stdlib.h>

tw_status decoding_add(decoding *all, const decoder_ops *ops, tw_error *error)
{
    if (all->count == DECODERS_MAX) {
        return fail(error, TW_INVALID, "a loader decodes at most %d fields", DECODERS_MAX);
    }
    all->decoders[all->count] = (decoder){ops, .fields = &all->input, .column = all->count};
    all->decoders[all->count].previous = all->count > 0 ? &all->decoders[all->count - 1] : NULL;
    all->count++;
    all->reads_host_memory |= ops->reads_host_memory;
    all->is_slow |= ops->is_slow;
    all->prefetch_max_bytes = MAX(all->prefetch_max_bytes, ops->prefetch_max_bytes);
    return TW_OK;
}

static tw_status describe_output(decoding *all, tw_error *error)
{
    for (unsigned k = 0; k < all->count; k++) {
        const decoder *d = &all->decoders[k];
        field f = {schema_field(&all->input, k)->name, TW_KIND_NUMBER, d->type};
        TRY(schema_add(&all->output, &f, error));
    }
    for (const decoder *d = all->decoders; d < all->decoders + all->count; d++) {
        for (unsigned i = 0; i < schema_count(&d->extras); i++, all->extras++) {
            const char *name = schema_field(&d->extras, i)->name;
            if (schema_find(&all->output, slice_of(name)) >= 0 ||
                schema_find(&all->input, slice_of(name)) >= 0) {
                return fail(error, TW_INVALID,
                            "the decoder of %s makes a field \"%s\", and the batch has another of "
                            "that name; leave that one out",
                            d->ops->name, name);
            }
            TRY(schema_add(&all->output, schema_field(&d->extras, i), error));
            all->output_bytes += array_bytes(&schema_field(&d->extras, i)->type);
        }
    }
    for (unsigned i = all->count; i < schema_count(&all->input); i++) {
        TRY(schema_add(&all->output, schema_field(&all->input, i), error));
    }
    return TW_OK;
}

tw_status decoding_settle(decoding *all, const gpu *g, engine *e, unsigned columns, tw_error *error)
{
    all->gpu = g;
    all->engine = e;
    all->columns = columns;
    for (const decoder *d = all->decoders; d < all->decoders + all->count; d++) {
        if (d->output_bytes == 0 && all->count > 1) {
            return fail(error, TW_INVALID, "%s go with another decoder only in a scanned dataset",
                        d->ops->name);
        }
        all->output_bytes += d->output_bytes;
    }
    all->makes_batches = all->output_bytes > 0 || (all->count == 0 && g != e->gpu);
    if (all->count == 0 && all->makes_batches) {
        TRY(gpu_stream_open(&all->stream, error));
    }
    return all->makes_batches ? describe_output(all, error) : TW_OK;
}

void decoding_close(decoding *all)
{
    for (decoder *d = all->decoders; d < all->decoders + all->count; d++) {
        if (d->state) {
            d->ops->close(d);
        }
        schema_free(&d->extras);
    }
    gpu_stream_close(all->stream);
    schema_free(&all->input);
    schema_free(&all->output);
}

void decoding_add_stats(const decoding *all, tw_loader_stats *stats)
{
    for (const decoder *d = all->decoders; d < all->decoders + all->count; d++) {
        if (d->ops->add_stats) {
            d->ops->add_stats(d, stats);
        }
    }
}

/* ---- Completing a new batch ---- */

static unsigned decoded_columns(const decoding *all)
{
    return all->count + all->extras;
}

static uint64_t result_bytes(const decoding *all, unsigned column)
{
    return array_bytes(&schema_field(&all->output, column)->type);
}

/* `front` is a copy on the host of all that lies before the decoded columns in a batch's memory. */
static void *in_front(char *front, const tw_batch *batch, const void *array)
{
    return front + ((uintptr_t)array - batch->memory.address);
}

static void keep_sample(const decode_job *job, uint32_t i, char *front)
{
    const decoding *all = job->all;
    const tw_batch *from = job->from;
    tw_batch *to = job->to;
    uint32_t position = to->view.count++;
    to->view.padding += i >= from->view.count - from->view.padding;
    ((int64_t *)in_front(front, to, to->view.index))[position] = from->view.index[i];
    if (to->view.labels) {
        ((int64_t *)in_front(front, to, to->view.labels))[position] = from->view.labels[i];
    }
    buffer_append(&to->origins, &BUFFER_ITEMS(from->origins, uint64_t)[i], sizeof(uint64_t));
    for (unsigned c = 0; c < all->columns + all->extras; c++) {
        tw_field *column = &to->columns[c];
        if (c < decoded_columns(all)) {
            column->bytes += result_bytes(all, c);
        } else {
            slice value = decode_field(job, c - all->extras, i);
            memcpy(in_front(front, to, column->data + column->bytes), value.data, value.size);
            column->bytes += value.size;
        }
        ((int64_t *)in_front(front, to, column->offsets))[position + 1] =
            (int64_t)(column->bytes / batch_offset_unit(to, c));
    }
}

/* The batch was laid out for all its samples. This keeps the ones that are not damaged. */
static tw_status assemble(const decode_job *job, char *front, tw_error *error)
{
    const decoding *all = job->all;
    tw_batch *to = job->to;
    buffer_clear(&to->origins);
    buffer_clear(&to->keys);
    to->view.count = to->view.padding = 0;
    for (unsigned c = 0; c < all->columns + all->extras; c++) {
        to->columns[c].bytes = 0;
    }
    const char *key = job->from->keys.size > 0 ? job->from->keys.data : NULL;
    for (uint32_t i = 0; i < job->from->view.count; i++) {
        size_t key_bytes = key ? strlen(key) + 1 : 0;
        if (!job->damage[i]) {
            keep_sample(job, i, front);
            buffer_append(&to->keys, key, key_bytes);
        }
        key = key ? key + key_bytes : NULL;
    }
    to->view.skipped_reasons = to->reasons.data;
    to->view.bytes = to->columns[0].bytes;
    TRY(batch_name_columns(to, error));
    for (const decoder *d = all->decoders; d < all->decoders + all->count; d++) {
        batch_set_type(to, d->column, &d->type, d->channels_last);
    }
    return to->origins.failed || to->keys.failed || to->reasons.failed ? fail_memory(error) : TW_OK;
}

static tw_status complete(decode_job *job, void *stream, tw_error *error)
{
    tw_batch *to = job->to;
    size_t size = (uintptr_t)to->columns[decoded_columns(job->all) - 1].data - to->memory.address;
    char *front = calloc(1, size + 1);
    tw_status status = front ? assemble(job, front, error) : fail_memory(error);
    if (status == TW_OK) {
        status = batch_copy_in(to, front, pointer_to(to->memory.address), size, stream, error);
    }
    free(front);
    return status;
}

/* ---- Running ---- */

static tw_status take_output(const decoding *all, decode_job *job, batch_pool *pool,
                             uint64_t *bytes, tw_error *error)
{
    const tw_batch *from = job->from;
    uint32_t count = from->view.count;
    unsigned columns = all->columns + all->extras;
    for (unsigned c = 0; c < columns; c++) {
        bytes[c] = c < decoded_columns(all) ? count * result_bytes(all, c)
                                            : from->columns[c - all->extras].bytes;
    }
    TRY(pool_take(pool, batch_memory_bytes(count, columns, bytes), &all->engine->cancelled,
                  &job->to, error));
    tw_batch *to = job->to;
    batch_shape(to, count, columns, bytes, from->view.labels);
    buffer_add(&to->reasons, buffer_slice(&from->reasons));
    to->view.skipped = from->view.skipped;
    return TW_OK;
}

/* Each writes only the samples that are sound so far. So if a later one finds damage, they all run
 * again. */
static tw_status run_decoders(decoding *all, decode_job *job, tw_error *error)
{
    for (unsigned k = 0, extra = all->count; k < all->count;) {
        decoder *d = &all->decoders[k];
        uint32_t skipped = job->to->view.skipped;
        job->column = k;
        job->first_extra = extra;
        job->complete = k + 1 == all->count ? complete : NULL;
        TRY(d->ops->decode(d, job, error));
        bool again = k > 0 && job->to->view.skipped > skipped;
        k = again ? 0 : k + 1;
        extra = again ? all->count : extra + schema_count(&d->extras);
    }
    return TW_OK;
}

/* Both batches have the same layout. */
static tw_status copy_to_gpu(const decoding *all, const decode_job *job, const uint64_t *bytes,
                             tw_error *error)
{
    const tw_batch *from = job->from;
    tw_batch *to = job->to;
    buffer_add(&to->origins, buffer_slice(&from->origins));
    buffer_add(&to->keys, buffer_slice(&from->keys));
    if (to->origins.failed || to->keys.failed || to->reasons.failed) {
        return fail_memory(error);
    }
    to->view.padding = from->view.padding;
    to->view.skipped_reasons = to->reasons.data;
    TRY(batch_name_columns(to, error));
    TRY(batch_copy_in(to, pointer_to(from->memory.address), pointer_to(to->memory.address),
                      batch_memory_bytes(from->view.count, all->columns, bytes), all->stream,
                      error));
    return gpu_stream_wait(all->stream, error);
}

static tw_status make_batch(decoding *all, decode_job *job, batch_pool *pool, tw_error *error)
{
    size_t count = job->from->view.count;
    uint64_t *bytes = calloc(all->columns + all->extras, sizeof *bytes);
    job->damage = (char **)calloc(count + 1, sizeof(char *));
    job->counted = calloc(count + 1, sizeof(bool));
    tw_status status = bytes && job->damage && job->counted
                           ? take_output(all, job, pool, bytes, error)
                           : fail_memory(error);
    if (status == TW_OK) {
        status =
            all->count > 0 ? run_decoders(all, job, error) : copy_to_gpu(all, job, bytes, error);
    }
    for (size_t i = 0; job->damage && i < count; i++) {
        free(job->damage[i]);
    }
    free((void *)job->damage);
    free(job->counted);
    free(bytes);
    return status;
}

tw_status decoding_run(decoding *all, uint64_t seed, batch_pool *pool, tw_batch **batch,
                       tw_error *error)
{
    if (!all->makes_batches) {
        decoder *d = all->decoders;
        return all->count > 0 ? d->ops->decode(d, &(decode_job){seed, *batch, *batch}, error)
                              : TW_OK;
    }
    decode_job job = {seed, *batch, .all = all};
    tw_status status = make_batch(all, &job, pool, error);
    tw_batch_release(*batch);
    *batch = job.to;
    return status;
}
