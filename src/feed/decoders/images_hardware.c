/* Decodes JPEGs with the GPU's hardware decoder. If that fails, the CPU gets the whole run, and so
 * finds out which image is damaged. */
#include "feed/decoders/workspace.h"

static uint64_t pitch_of(const image_facts *facts)
{
    return align_up(3 * (uint64_t)facts->width, 16);
}

static room measure(const workspace *w, uint32_t i)
{
    return (room){0, align_up(pitch_of(&w->facts[i]) * w->facts[i].height, IMAGE_ALIGN)};
}

static tw_status decode(workspace *w, worker *own, image_run run, tw_error *error)
{
    TRY(worker_reserve(w, own, run.room, error));
    buffer_clear(&own->jobs);
    uint64_t pixels = worker_scratch(own);
    for (const uint32_t *i = run.images; i < run.images + run.count; i++) {
        const image_facts *facts = &w->facts[*i];
        w->images[*i] = (image){BY_HARDWARE, false, image_whole(facts->width, facts->height),
                                pixels, pitch_of(facts)};
        jpeg_job job = {decode_input(w->job, *i), pixels, pitch_of(facts)};
        buffer_append(&own->jobs, &job, sizeof job);
        pixels += measure(w, *i).scratch_bytes;
    }
    if (own->jobs.failed) {
        return fail_memory(error);
    }
    tw_error cause;
    if (jpeg_decode(&w->shared->nvjpeg, BUFFER_ITEMS(own->jobs, jpeg_job), run.count, own->stream,
                    &cause) != TW_OK) {
        error_prefix(&cause, "the CPU took over %zu images", run.count);
        engine_note_fallback(w->shared->decoder->engine, &cause);
        return TW_OK;
    }
    for (size_t i = 0; i < run.count; i++) {
        w->images[run.images[i]].is_done = true;
    }
    return worker_resample(w, own, run, error);
}

const method_ops hardware_method = {"hardware", {0, SCRATCH_BYTES}, measure, decode};
