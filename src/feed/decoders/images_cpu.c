/* Decodes images on the CPU's cores. With a GPU, a worker gathers the pixels of a few images in
 * pinned memory, and the GPU resamples them. */
#include "feed/decoders/resample.h"
#include "feed/decoders/workspace.h"

#define STAGED_BYTES (2 * MIB)

static tw_status resample_views(const workspace *w, worker *own, uint32_t i, tw_error *error)
{
    const views *v = &w->shared->views;
    w->images[i].pixels = (uintptr_t)own->pixels.data;
    for (unsigned set = 0; set < v->set_count; set++) {
        for (uint32_t view = 0; view < v->sets[set].count; view++) {
            resample_job job = images_plan(w, i, set, view);
            if (!resample_on_host(&job, &v->sets[set].format, &own->weights)) {
                return fail_memory(error);
            }
        }
    }
    return TW_OK;
}

static tw_status send_waiting(workspace *w, worker *own, tw_error *error)
{
    image_run run = {BUFFER_ITEMS(own->waiting, uint32_t), BUFFER_COUNT(own->waiting, uint32_t)};
    if (run.count == 0) {
        return TW_OK;
    }
    TRY(gpu_copy_to_device(own->memory.address, own->staged.host, own->waiting_bytes, own->stream,
                           error));
    TRY(worker_resample(w, own, run, error));
    buffer_clear(&own->waiting);
    own->waiting_bytes = 0;
    return TW_OK;
}

static tw_status send_pixels(workspace *w, worker *own, uint32_t i, tw_error *error)
{
    image *im = &w->images[i];
    uint64_t size = im->pitch * region_pixels(&im->region, im->region.y);
    if (own->waiting_bytes + size > STAGED_BYTES ||
        BUFFER_COUNT(own->waiting, uint32_t) == LAUNCH_VIEWS / w->shared->views.total) {
        TRY(send_waiting(w, own, error));
    }
    bool is_large = size > STAGED_BYTES;
    TRY(worker_reserve(w, own, (room){STAGED_BYTES, is_large ? size : 0}, error));
    if (is_large) {
        im->pixels = worker_scratch(own);
        TRY(gpu_copy_to_device(im->pixels, own->pixels.data, size, own->stream, error));
        return worker_resample(w, own, (image_run){&i, 1}, error);
    }
    memcpy(own->staged.host + own->waiting_bytes, own->pixels.data, size);
    im->pixels = own->memory.address + own->waiting_bytes;
    own->waiting_bytes += size;
    buffer_append(&own->waiting, &i, sizeof i);
    return own->waiting.failed ? fail_memory(error) : TW_OK;
}

static tw_status decode_image(workspace *w, worker *own, uint32_t i, tw_error *error)
{
    const decoder *d = w->shared->decoder;
    if (d->engine->cancelled) {
        return fail_cancelled(error);
    }
    image *im = &w->images[i];
    TRY(image_decode(&w->shared->views.sets->options, decode_input(w->job, i), &w->facts[i],
                     &im->region, &own->pixels, error));
    im->pitch = 3 * region_pixels(&im->region, im->region.x);
    im->is_done = true;
    return d->gpu ? send_pixels(w, own, i, error) : resample_views(w, own, i, error);
}

static tw_status decode(workspace *w, worker *own, image_run run, tw_error *error)
{
    uint32_t i = *run.images;
    image_memory *memory = &w->shared->memory;
    const image_facts *facts = &w->facts[i];
    uint64_t bytes = 3 * (uint64_t)facts->width * facts->height + facts->working_bytes;
    image_memory_take(memory, bytes);
    tw_status status = decode_image(w, own, i, error);
    if (bytes > memory->kept_bytes &&
        own->pixels.capacity + own->weights.capacity > memory->kept_bytes) {
        buffer_free(&own->pixels);
        buffer_free(&own->weights);
    }
    image_memory_give(memory, bytes);
    return decode_note_damage(w->job, i, status, error);
}

const method_ops cpu_method = {"cpu", .decode = decode, .finish = send_waiting};
