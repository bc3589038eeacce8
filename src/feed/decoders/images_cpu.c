/* Decodes images on the CPU's cores. Each worker keeps a buffer for small images. Larger ones share
 * a part of the memory budget, and wait for their turn. */
#include "base/clock.h"
#include "feed/decoders/resample.h"
#include "feed/decoders/workspace.h"

resample_job images_plan(const workspace *w, uint32_t i, unsigned set, uint32_t view,
                         uint64_t pixels, uint64_t position)
{
    const views *v = &w->shared->views;
    crop c = views_crop(v, set, view, decode_key(w->job, i), &w->facts[i]);
    resample_job job = crop_job(&c, &w->images[i].region, pixels, image_pitch(w, i));
    job.target = (uintptr_t)views_output(v, w->job, set, position) + view * v->sets[set].view_bytes;
    return job;
}

static tw_status resample_views(workspace *w, unsigned worker, uint32_t i, tw_error *error)
{
    const views *v = &w->shared->views;
    for (unsigned set = 0; set < v->set_count; set++) {
        for (uint32_t view = 0; view < v->sets[set].count; view++) {
            resample_job job = images_plan(w, i, set, view, (uintptr_t)w->pixels[worker].data, i);
            if (!resample_on_host(&job, &v->sets[set].format, &w->weights[worker])) {
                return fail_memory(error);
            }
        }
    }
    return TW_OK;
}

static tw_status deliver_pixels(workspace *w, unsigned worker, uint32_t i, tw_error *error)
{
    const gpu *g = w->shared->decoder->gpu;
    const image *im = &w->images[i];
    if (!g) {
        return resample_views(w, worker, i, error);
    }
    gpu_enter(g);
    tw_status status = gpu_copy_to_device(
        w->scratch.address + im->place, w->pixels[worker].data,
        image_pitch(w, i) * region_pixels(&im->region, im->region.y), w->stream, error);
    gpu_leave(g);
    return status;
}

static tw_status decode_image(workspace *w, unsigned worker, uint32_t i, tw_error *error)
{
    if (w->shared->decoder->engine->cancelled) {
        return fail_cancelled(error);
    }
    int64_t start_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);
    const views *v = &w->shared->views;
    w->facts[i].suits_gpu = false;
    w->images[i].region = views_need(v, decode_key(w->job, i), &w->facts[i]);
    tw_status status = image_decode(&v->sets->options, decode_input(w->job, i), &w->facts[i],
                                    &w->images[i].region, &w->pixels[worker], error);
    if (status == TW_OK) {
        w->shared->decoded[BY_CPU]++;
        status = deliver_pixels(w, worker, i, error);
    }
    if (!pthread_equal(pthread_self(), w->thread)) {
        w->shared->helpers_cpu_ns += clock_ns(CLOCK_THREAD_CPUTIME_ID) - start_ns;
    }
    return decode_note_damage(w->job, i, status, error);
}

static tw_status decode_within_budget(void *context, unsigned worker, size_t number,
                                      tw_error *error)
{
    workspace *w = context;
    image_decoder *shared = w->shared;
    uint32_t i = BUFFER_ITEMS(w->on_cpu, uint32_t)[number];
    const image_facts *facts = &w->facts[i];
    uint64_t bytes = 3 * (uint64_t)facts->width * facts->height + facts->working_bytes;
    if (bytes <= shared->kept_bytes) {
        return decode_image(w, worker, i, error);
    }
    pthread_mutex_lock(&shared->mutex);
    while (shared->large_bytes > 0 && shared->large_bytes + bytes > shared->large_bytes_max) {
        pthread_cond_wait(&shared->room, &shared->mutex);
    }
    shared->large_bytes += bytes;
    pthread_mutex_unlock(&shared->mutex);

    tw_status status = decode_image(w, worker, i, error);
    if (w->pixels[worker].capacity + w->weights[worker].capacity > shared->kept_bytes) {
        buffer_free(&w->pixels[worker]);
        buffer_free(&w->weights[worker]);
    }

    pthread_mutex_lock(&shared->mutex);
    shared->large_bytes -= bytes;
    pthread_cond_broadcast(&shared->room);
    pthread_mutex_unlock(&shared->mutex);
    return status;
}

tw_status images_decode_on_cpu(workspace *w, uint32_t first, uint32_t end, bool suiting,
                               tw_error *error)
{
    buffer_clear(&w->on_cpu);
    for (uint32_t i = first; i < end; i++) {
        if (!w->job->damage[i] && w->facts[i].suits_gpu == suiting) {
            buffer_append(&w->on_cpu, &i, sizeof i);
        }
    }
    if (w->on_cpu.failed) {
        return fail_memory(error);
    }
    return parallel_for(BUFFER_COUNT(w->on_cpu, uint32_t), thread_cores(), decode_within_budget, w,
                        error);
}
