#include "feed/decoders/decoder.h"

#include <stdlib.h>

static tw_status decode_to_new_batch(decoder *d, decode_job *job, batch_pool *pool, tw_error *error)
{
    const tw_batch *from = job->from;
    uint32_t count = from->view.count;
    unsigned columns = d->samples->columns;
    uint64_t bytes[COLUMNS_MAX] = {count * d->output_bytes};
    for (unsigned c = 1; c < columns; c++) {
        bytes[c] = from->columns[c].bytes;
    }
    TRY(pool_take(pool, batch_memory_bytes(count, columns, bytes), &d->engine->cancelled, &job->to,
                  error));
    batch_shape(job->to, count, columns, bytes, from->view.labels);
    if (!(job->damage = (char **)calloc(count, sizeof(char *)))) {
        return fail_memory(error);
    }
    tw_status status = d->ops->decode(d, job, error);
    for (uint32_t i = 0; i < count; i++) {
        free(job->damage[i]);
    }
    free((void *)job->damage);
    return status;
}

tw_status decoder_run(decoder *d, uint64_t seed, batch_pool *pool, tw_batch **batch,
                      tw_error *error)
{
    if (!d->ops->decode) {
        return TW_OK;
    }
    if (d->output_bytes == 0) {
        return d->ops->decode(d, &(decode_job){seed, *batch, *batch}, error);
    }
    decode_job job = {seed, *batch};
    tw_status status = decode_to_new_batch(d, &job, pool, error);
    tw_batch_release(*batch);
    *batch = job.to;
    return status;
}

tw_status decode_note_damage(decode_job *job, uint32_t i, tw_status status, tw_error *error)
{
    if (status != TW_CORRUPT) {
        return status;
    }
    job->damage[i] = strdup(error->message);
    return job->damage[i] ? TW_OK : fail_memory(error);
}

/* `front` is a copy on the host of all that lies before the first column in a batch's memory. */
static void *in_front(char *front, const tw_batch *batch, const void *array)
{
    return front + ((uintptr_t)array - batch->memory.address);
}

static void keep_sample(const decoder *d, const decode_job *job, uint32_t i, char *front)
{
    const tw_batch *from = job->from;
    tw_batch *to = job->to;
    uint32_t position = to->view.count++;
    to->view.padding += i >= from->view.count - from->view.padding;
    ((int64_t *)in_front(front, to, to->view.index))[position] = from->view.index[i];
    if (to->view.labels) {
        ((int64_t *)in_front(front, to, to->view.labels))[position] = from->view.labels[i];
    }
    buffer_append(&to->objects, &BUFFER_ITEMS(from->objects, uint32_t)[i], sizeof(uint32_t));
    for (unsigned c = 0; c < d->samples->columns; c++) {
        const int64_t *old = from->columns[c].offsets + i;
        int64_t *new = (int64_t *)in_front(front, to, to->columns[c].offsets) + position;
        new[1] = new[0] + (c == 0 ? (int64_t)d->output_bytes : old[1] - old[0]);
        to->columns[c].bytes = (uint64_t) new[1];
        if (c > 0) {
            memcpy(in_front(front, to, to->columns[c].data + new[0]),
                   from->columns[c].data + old[0], (size_t)(old[1] - old[0]));
        }
    }
}

/* The batch was laid out for all its samples. This keeps the ones that are not damaged. */
static tw_status assemble(const decoder *d, const decode_job *job, char *front, tw_error *error)
{
    tw_batch *to = job->to;
    buffer_clear(&to->objects);
    to->view.count = 0;
    for (unsigned c = 0; c < d->samples->columns; c++) {
        to->columns[c].bytes = 0;
    }
    for (uint32_t i = 0; i < job->from->view.count; i++) {
        if (!job->damage[i]) {
            keep_sample(d, job, i, front);
            continue;
        }
        error_set(error, TW_CORRUPT, "%s", job->damage[i]);
        samples_blame(d->samples, (uint32_t)job->from->view.index[i], 0, TW_CORRUPT, error);
        if (!d->skips_damaged) {
            return TW_CORRUPT;
        }
        buffer_append(&to->reasons, error->message, strlen(error->message) + 1);
        to->view.skipped++;
    }
    to->view.skipped_reasons = to->reasons.data;
    to->view.bytes = to->columns[0].bytes;
    batch_set_type(to, &d->type, d->channels_last);
    return to->objects.failed || to->reasons.failed ? fail_memory(error) : TW_OK;
}

tw_status decoder_finish(const decoder *d, decode_job *job, tw_status status, void *stream,
                         tw_error *error)
{
    tw_batch *to = job->to;
    size_t size = (uintptr_t)to->view.data - to->memory.address;
    char *front = calloc(1, size);
    if (status == TW_OK) {
        status = front ? assemble(d, job, front, error) : fail_memory(error);
    }
    if (status == TW_OK) {
        status = batch_copy_in(to, front, pointer_to(to->memory.address), size, stream, error);
    }
    tw_status waited = d->gpu ? gpu_stream_wait(stream, status == TW_OK ? error : NULL) : TW_OK;
    free(front);
    return status == TW_OK ? waited : status;
}
