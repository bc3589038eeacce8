#include "feed/decoders/decoder.h"

#include <stdlib.h>

tw_status decode_note_damage(decode_job *job, uint32_t i, tw_status status, tw_error *error)
{
    if (status != TW_CORRUPT) {
        return status;
    }
    job->damage[i] = job->damage[i] ? job->damage[i] : strdup(error->message);
    return job->damage[i] ? TW_OK : fail_memory(error);
}

tw_status decode_close_gaps(const decode_job *job, uint8_t *results, uint64_t sample_bytes,
                            void *stream, tw_error *error)
{
    for (uint32_t i = 0, kept = 0; i < job->from->view.count; kept += !job->damage[i++]) {
        uint8_t *to = results + kept * sample_bytes;
        const uint8_t *from = results + i * sample_bytes;
        if (kept == i || job->damage[i]) {
            continue;
        }
        if (stream) {
            TRY(gpu_queue_copy((uintptr_t)to, (uintptr_t)from, sample_bytes, stream, error));
        } else {
            memcpy(to, from, sample_bytes);
        }
    }
    return TW_OK;
}

static tw_status count_damage(const decoder *d, decode_job *job, tw_error *error)
{
    tw_batch *to = job->to;
    for (uint32_t i = 0; i < job->from->view.count; i++) {
        if (!job->damage[i] || job->counted[i]) {
            continue;
        }
        error_set(error, TW_CORRUPT, "%s", job->damage[i]);
        samples_blame(d->samples, decode_sample_number(d, job, i), d->column, TW_CORRUPT, error);
        if (!d->skips_damaged) {
            return TW_CORRUPT;
        }
        buffer_append(&to->reasons, error->message, strlen(error->message) + 1);
        to->view.skipped++;
        job->counted[i] = true;
    }
    return TW_OK;
}

tw_status decoder_finish(const decoder *d, decode_job *job, tw_status status, void *stream,
                         tw_error *error)
{
    status = status == TW_OK ? count_damage(d, job, error) : status;
    if (status == TW_OK && job->complete) {
        status = job->complete(job, stream, error);
    }
    tw_status waited = d->gpu ? gpu_stream_wait(stream, status == TW_OK ? error : NULL) : TW_OK;
    return status == TW_OK ? waited : status;
}

tw_status decoder_take_bytes(decoder *d, tw_source *source, const field *f, tw_error *error)
{
    char type[ARRAY_TEXT_BYTES];
    if (f->kind != TW_KIND_BYTES) {
        return fail(error, TW_INVALID, "the field \"%s\" is %s, and %s are bytes", f->name,
                    field_type_text(f, type), d->ops->name);
    }
    return TW_OK;
}
