/* Decodes a batch of images for a GPU. nvJPEG decodes those that suit it, and the CPU the rest,
 * into one scratch area. For each view set, one launch of a kernel then resamples them into the
 * batch. If nvJPEG fails, the CPU decodes its share again, and so finds out which image is damaged.
 */
#include "feed/decoders/workspace.h"

#define LAUNCH_VIEWS 4096
#define IMAGE_ALIGN 256

static tw_status decode_with_nvjpeg(workspace *w, uint32_t first, uint32_t end, tw_error *error)
{
    buffer_clear(&w->gpu_jobs);
    for (uint32_t i = first; i < end; i++) {
        const image *im = &w->images[i];
        if (!w->job->damage[i] && w->facts[i].suits_gpu) {
            jpeg_job job = {decode_input(w->job, i), w->scratch.address + im->place,
                            image_pitch(w, i)};
            buffer_append(&w->gpu_jobs, &job, sizeof job);
        }
    }
    if (w->gpu_jobs.failed) {
        return fail_memory(error);
    }
    size_t count = BUFFER_COUNT(w->gpu_jobs, jpeg_job);
    tw_error cause;
    if (count == 0 || jpeg_decode(&w->nvjpeg, BUFFER_ITEMS(w->gpu_jobs, jpeg_job), count, w->stream,
                                  &cause) == TW_OK) {
        w->shared->decoded[w->nvjpeg.on_hardware ? BY_HARDWARE : BY_CUDA] += count;
        return TW_OK;
    }
    error_prefix(&cause, "the CPU took over %zu images", count);
    engine_note_fallback(w->shared->decoder->engine, &cause);
    return images_decode_on_cpu(w, first, end, true, error);
}

/* Returns the position of the sample after these. */
static uint64_t plan_set(workspace *w, unsigned set, uint32_t first, uint32_t end,
                         uint64_t position)
{
    for (uint32_t i = first; i < end; position += !w->job->damage[i++]) {
        const image_facts *facts = &w->facts[i];
        uint64_t pixels = w->scratch.address + w->images[i].place;
        uint32_t count = w->job->damage[i] ? 0 : w->shared->views.sets[set].count;
        for (uint32_t view = 0; view < count; view++) {
            resample_job job = images_plan(w, i, set, view, pixels, position);
            bool repeats = facts->suits_gpu && w->nvjpeg.on_hardware;
            job.x.blur_chroma = repeats && facts->halves_x;
            job.y.blur_chroma = repeats && facts->halves_y;
            buffer_append(&w->gpu_jobs, &job, sizeof job);
        }
    }
    return position;
}

static tw_status resample_on_gpu(workspace *w, uint32_t first, uint32_t end, uint64_t *position,
                                 tw_error *error)
{
    const views *v = &w->shared->views;
    uint64_t start = *position;
    buffer_clear(&w->gpu_jobs);
    for (unsigned set = 0; set < v->set_count; set++) {
        *position = plan_set(w, set, first, end, start);
    }
    if (w->gpu_jobs.failed) {
        return fail_memory(error);
    }
    if (w->gpu_jobs.size == 0) {
        return TW_OK;
    }
    uint64_t jobs = w->scratch.address;
    TRY(gpu_copy_to_device(jobs, w->gpu_jobs.data, w->gpu_jobs.size, w->stream, error));
    for (const view_set *s = v->sets; s < v->sets + v->set_count; s++) {
        unsigned count = (unsigned)(*position - start) * s->count;
        TRY(resample_launch(w->shared->decoder->gpu, jobs, count, &s->format, w->stream, error));
        jobs += count * sizeof(resample_job);
    }
    return TW_OK;
}

/* The scratch area starts with the kernel's jobs. */
tw_status images_decode_on_gpu(workspace *w, tw_error *error)
{
    const gpu *g = w->shared->decoder->gpu;
    uint32_t count = w->job->from->view.count;
    uint32_t launch_images = LAUNCH_VIEWS / w->shared->views.total;
    uint64_t position = 0;
    for (uint32_t first = 0, end = 0; first < count; first = end) {
        uint64_t used = align_up(LAUNCH_VIEWS * sizeof(resample_job), IMAGE_ALIGN);
        for (; end < count && end - first < launch_images; end++) {
            image *im = &w->images[end];
            uint64_t size = w->job->damage[end]
                                ? 0
                                : align_up(image_pitch(w, end) * w->facts[end].height, IMAGE_ALIGN);
            if (end > first && used + size > SCRATCH_BYTES) {
                break;
            }
            im->place = used;
            used += size;
        }
        TRY(gpu_stream_wait(w->stream, error));
        if (used > w->scratch.size) {
            device_free(g, &w->scratch);
            TRY(device_reserve(g, &w->scratch, MAX(used, MIN(used * 3 / 2, SCRATCH_BYTES)), error));
        }
        TRY(images_decode_on_cpu(w, first, end, false, error));
        TRY(decode_with_nvjpeg(w, first, end, error));
        TRY(resample_on_gpu(w, first, end, &position, error));
    }
    return TW_OK;
}
