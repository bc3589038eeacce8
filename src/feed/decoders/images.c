/* The decoder for images, which crops, resizes and normalises them into a model's input.
 * Each batch borrows one of a few workspaces, and is decoded by images_cpu.c or images_gpu.c. */
#include "base/clock.h"
#include "base/options.h"
#include "base/text.h"
#include "feed/decoders/workspace.h"

#include <stdlib.h>

#define KEPT_MIN_BYTES MIB
#define KEPT_MAX_BYTES (32 * MIB)

/* The release left these out, and a dataset must keep its samples. So they count only alone. */
#define RARE_EXTENSIONS "gif;avif;apng;jp2;j2k;jpx;pbm;pnm;tga;pcx;dds;ico;qoi;mpo"

extern const decoder_ops images_decoder;

bool images_are_masks(const tw_images_options *given)
{
    tw_images_options o;
    return options_read(&o, given, NULL) == TW_OK && o.is_mask;
}

const views *images_views(const decoder *d)
{
    return d->ops == &images_decoder ? &((const image_decoder *)d->state)->views : NULL;
}

static bool is_asked_for(const tw_loader_options *options)
{
    return options->images && !images_are_masks(options->images);
}

static tw_status choose_names(const tw_loader_options *options, name_filter *filter,
                              tw_error *error)
{
    *filter = (name_filter){
        .drops_junk = true,
        .expects_labels = true,
        .extensions = IMAGE_EXTENSIONS,
        .other_extensions = RARE_EXTENSIONS,
        .may_be_sample = name_is_no_sidecar,
        .advice = "none ends in .jpg, .jpeg or .png; a glob like \"*\" takes others",
    };
    return TW_OK;
}

static tw_status open_workspaces(const decoder *d, image_decoder *shared, tw_error *error)
{
    static const char *const names[] = {"hardware", "cuda", "cpu"};
    const char *wish = text_variable("TENSORWELL_JPEG_DECODER");
    decode_method best = BY_HARDWARE;
    while (wish && best < DECODE_METHODS && strcmp(wish, names[best]) != 0) {
        best++;
    }
    if (best == DECODE_METHODS) {
        return fail(error, TW_INVALID,
                    "TENSORWELL_JPEG_DECODER is \"%s\"; expected hardware, cuda or cpu", wish);
    }
    for (workspace *w = shared->workspaces; w < shared->workspaces + WORKSPACES; w++) {
        w->shared = shared;
        if (!d->gpu) {
            continue;
        }
        TRY(gpu_stream_open(&w->stream, error));
        tw_error cause;
        if (best != BY_CPU && jpeg_open(&w->nvjpeg, best == BY_HARDWARE, &cause) != TW_OK) {
            error_prefix(&cause, "the CPU decodes all images");
            engine_note_fallback(d->engine, &cause);
            best = BY_CPU;
        }
    }
    return TW_OK;
}

static tw_status open_images(decoder *d, const tw_loader_options *options, tw_error *error)
{
    image_decoder *shared = d->state = malloc(sizeof *shared);
    if (!shared) {
        return fail_memory(error);
    }
    uint64_t workers = WORKSPACES * clamp(thread_cores(), 1, THREADS_MAX);
    uint64_t budget_bytes = d->engine->budget_bytes;
    *shared = (image_decoder){
        .decoder = d,
        .kept_bytes = clamp(budget_bytes / 8 / workers, KEPT_MIN_BYTES, KEPT_MAX_BYTES),
        .large_bytes_max = budget_bytes / 4,
        .room = PTHREAD_COND_INITIALIZER,
        .mutex = PTHREAD_MUTEX_INITIALIZER,
        .freed = PTHREAD_COND_INITIALIZER,
    };
    TRY(views_open(&shared->views, d, options->images, error));
    return open_workspaces(d, shared, error);
}

static void close_images(decoder *d)
{
    image_decoder *shared = d->state;
    for (size_t i = 0; i < WORKSPACES; i++) {
        workspace *w = &shared->workspaces[i];
        jpeg_close(&w->nvjpeg);
        device_free(d->gpu, &w->scratch);
        gpu_stream_close(w->stream);
        for (size_t worker = 0; worker < THREADS_MAX; worker++) {
            buffer_free(&w->pixels[worker]);
            buffer_free(&w->weights[worker]);
        }
        buffer_free(&w->on_cpu);
        buffer_free(&w->gpu_jobs);
    }
    free(shared);
}

static void add_stats(const decoder *d, tw_loader_stats *stats)
{
    const image_decoder *shared = d->state;
    stats->hardware_images += shared->decoded[BY_HARDWARE];
    stats->cuda_images += shared->decoded[BY_CUDA];
    stats->cpu_images += shared->decoded[BY_CPU];
    stats->cpu_seconds += (double)shared->helpers_cpu_ns / NS_PER_S;
}

/* Damaged images have left gaps. */
static void close_gaps(const views *v, const decode_job *job)
{
    for (uint32_t i = 0, kept = 0; i < job->from->view.count; kept += !job->damage[i++]) {
        for (unsigned set = 0; kept < i && !job->damage[i] && set < v->set_count; set++) {
            memcpy(views_output(v, job, set, kept), views_output(v, job, set, i),
                   v->sets[set].count * v->sets[set].view_bytes);
        }
    }
}

static tw_status decode_batch(const decoder *d, workspace *w, tw_error *error)
{
    decode_job *job = w->job;
    const views *v = &w->shared->views;
    uint32_t count = job->from->view.count;
    for (uint32_t i = 0; i < count; i++) {
        if (d->engine->cancelled) {
            return fail_cancelled(error);
        }
        image_facts *facts = &w->facts[i];
        tw_status status = image_inspect(&v->sets->options, decode_input(job, i), facts, error);
        TRY(decode_note_damage(job, i, status, error));
        facts->suits_gpu &= w->nvjpeg.library_handle != NULL;
        w->images[i].region = image_whole(facts->width, facts->height);
    }
    if (d->gpu) {
        TRY(images_decode_on_gpu(w, error));
    } else {
        TRY(images_decode_on_cpu(w, 0, count, false, error));
        close_gaps(v, job);
    }
    return views_write_geometry(v, job, w->facts, w->stream, error);
}

static workspace *take_workspace(image_decoder *shared)
{
    pthread_mutex_lock(&shared->mutex);
    size_t i = 0;
    while (shared->workspaces[i].taken) {
        if (++i == WORKSPACES) {
            pthread_cond_wait(&shared->freed, &shared->mutex);
            i = 0;
        }
    }
    shared->workspaces[i].taken = true;
    pthread_mutex_unlock(&shared->mutex);
    return &shared->workspaces[i];
}

static tw_status decode(decoder *d, decode_job *job, tw_error *error)
{
    image_decoder *shared = d->state;
    workspace *w = take_workspace(shared);
    w->thread = pthread_self();
    w->job = job;
    w->images = calloc(job->from->view.count, sizeof *w->images);
    w->facts = calloc(job->from->view.count, sizeof *w->facts);
    tw_status status = w->images && w->facts ? decode_batch(d, w, error) : fail_memory(error);
    status = decoder_finish(d, job, status, w->stream, error);
    free(w->images);
    free(w->facts);
    /* A rare huge image must not leave the scratch area huge. */
    if (w->scratch.size > SCRATCH_BYTES) {
        device_free(d->gpu, &w->scratch);
    }
    pthread_mutex_lock(&shared->mutex);
    w->taken = false;
    pthread_cond_signal(&shared->freed);
    pthread_mutex_unlock(&shared->mutex);
    return status;
}

const decoder_ops images_decoder = {
    .name = "images",
    /* nvJPEG copies each image by itself, which from pageable memory is half of its time. */
    .reads_host_memory = true,
    .is_slow = true,
    .prefetch_max_bytes = GIB,
    .field_names = IMAGE_EXTENSIONS ";image;img",
    .is_asked_for = is_asked_for,
    .choose_names = choose_names,
    .open = open_images,
    .close = close_images,
    .take_field = decoder_take_bytes,
    .decode = decode,
    .add_stats = add_stats,
};
