/* A worker's memory on the GPU, and the last step of every method there. For each view set, one
 * launch of a kernel resamples a run's images into the batch. */
#include "feed/decoders/workspace.h"

#define JOBS_BYTES (LAUNCH_VIEWS * sizeof(resample_job))

/* Freeing waits for the whole GPU, so there is room for later runs to be larger. */
static uint64_t with_margin(uint64_t bytes, uint64_t most)
{
    return align_up(MAX(bytes, MIN(2 * bytes, most)), IMAGE_ALIGN);
}

tw_status worker_reserve(const workspace *w, worker *own, room needed, tw_error *error)
{
    const gpu *g = w->shared->decoder->gpu;
    if (!own->stream) {
        TRY(gpu_stream_open(&own->stream, error));
    }
    if (needed.staged_bytes > own->staged.size) {
        shared_free(g, &own->staged);
        TRY(shared_allocate(g, needed.staged_bytes, &own->staged, error));
    }
    uint64_t others = own->staged.size + JOBS_BYTES;
    if (others + needed.scratch_bytes <= own->memory.size) {
        return TW_OK;
    }
    device_free(g, &own->memory);
    return device_reserve(g, &own->memory,
                          others + with_margin(needed.scratch_bytes, SCRATCH_BYTES), error);
}

static void plan_set(const workspace *w, unsigned set, image_run run, buffer *jobs)
{
    for (const uint32_t *i = run.images; i < run.images + run.count; i++) {
        bool repeats_chroma = w->images[*i].method == BY_HARDWARE;
        uint32_t count = w->images[*i].is_done ? w->shared->views.sets[set].count : 0;
        for (uint32_t view = 0; view < count; view++) {
            resample_job job = images_plan(w, *i, set, view);
            job.x.blur_chroma = repeats_chroma && w->facts[*i].halves_x;
            job.y.blur_chroma = repeats_chroma && w->facts[*i].halves_y;
            buffer_append(jobs, &job, sizeof job);
        }
    }
}

tw_status worker_resample(const workspace *w, worker *own, image_run run, tw_error *error)
{
    const views *v = &w->shared->views;
    buffer_clear(&own->jobs);
    for (unsigned set = 0; set < v->set_count; set++) {
        plan_set(w, set, run, &own->jobs);
    }
    if (own->jobs.failed) {
        return fail_memory(error);
    }
    unsigned images = (unsigned)BUFFER_COUNT(own->jobs, resample_job) / v->total;
    if (images == 0) {
        return TW_OK;
    }
    uint64_t jobs = own->memory.address + own->memory.size - JOBS_BYTES;
    TRY(gpu_copy_to_device(jobs, own->jobs.data, own->jobs.size, own->stream, error));
    for (const view_set *s = v->sets; s < v->sets + v->set_count; s++) {
        unsigned count = images * s->count;
        TRY(resample_launch(w->shared->decoder->gpu, jobs, count, &s->format, own->stream, error));
        jobs += count * sizeof(resample_job);
    }
    return gpu_stream_wait(own->stream, error);
}

tw_status worker_rest(const gpu *g, worker *own, uint64_t kept_bytes, tw_error *error)
{
    buffer_clear(&own->waiting);
    own->waiting_bytes = 0;
    if (!own->stream) {
        return TW_OK;
    }
    TRY(gpu_stream_wait(own->stream, error));
    if (own->memory.size > kept_bytes) {
        device_free(g, &own->memory);
    }
    return TW_OK;
}

void worker_close(const gpu *g, worker *own)
{
    device_free(g, &own->memory);
    shared_free(g, &own->staged);
    gpu_stream_close(own->stream);
    buffer_free(&own->pixels);
    buffer_free(&own->weights);
    buffer_free(&own->jobs);
    buffer_free(&own->interval_ends);
    buffer_free(&own->waiting);
}
