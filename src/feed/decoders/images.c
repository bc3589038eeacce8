/* The decoder for images, which crops, resizes and normalises them into a model's input.
 * Each batch borrows one of a few workspaces; see workspace.h. */
#include "base/cgroups.h"
#include "base/clock.h"
#include "base/options.h"
#include "base/text.h"
#include "feed/decoders/workspace.h"

#include <stdlib.h>

/* The release left these out, and a dataset must keep its samples. So they count only alone. */
#define RARE_EXTENSIONS "gif;avif;apng;jp2;j2k;jpx;pbm;pnm;tga;pcx;dds;ico;qoi;mpo"

/* Planning searches each JPEG for its end. So many bytes are worth a thread. */
#define PLAN_THREAD_BYTES (16 * MIB)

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

image_memory *images_memory(const decoder *d)
{
    return &((image_decoder *)d->state)->memory;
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

/* DECODE_METHODS if all share the work. */
static tw_status read_wish(decode_method *only, tw_error *error)
{
    const char *wish = text_variable("TENSORWELL_JPEG_DECODER");
    for (*only = 0; *only < DECODE_METHODS; ++*only) {
        if (wish && strcmp(wish, image_methods[*only]->name) == 0) {
            return TW_OK;
        }
    }
    if (wish) {
        return fail(error, TW_INVALID,
                    "TENSORWELL_JPEG_DECODER is \"%s\"; expected hardware, cuda or cpu", wish);
    }
    return TW_OK;
}

/* Gives the number of hardware decoders, which may be 0. */
static unsigned open_hardware(image_decoder *shared)
{
    unsigned decoders = 0;
    tw_error cause;
    if (jpeg_open(&shared->nvjpeg, &decoders, &cause) == TW_OK) {
        return decoders;
    }
    error_prefix(&cause, "JPEGs are decoded without the GPU's hardware decoder");
    engine_note_fallback(shared->decoder->engine, &cause);
    return 0;
}

static tw_status open_gpu(image_decoder *shared, decode_method only, tw_error *error)
{
    for (size_t i = 0; i < WORKSPACES; i++) {
        TRY(gpu_stream_open(&shared->workspaces[i].stream, error));
    }
    if (only == BY_CPU) {
        return TW_OK;
    }
    TRY(baseline_open(&shared->kernels, shared->decoder->gpu, error));
    shares *s = &shared->shares;
    s->hardware_decoders = only == BY_CUDA ? 0 : open_hardware(shared);
    if (only != BY_HARDWARE || s->hardware_decoders == 0) {
        s->multiprocessors = shared->kernels.multiprocessors;
    }
    s->cores = only == DECODE_METHODS ? shares_spare_cores(rank_cores()) : 0;
    return TW_OK;
}

static tw_status open_images(decoder *d, const tw_loader_options *options, tw_error *error)
{
    image_decoder *shared = d->state = malloc(sizeof *shared);
    if (!shared) {
        return fail_memory(error);
    }
    *shared = (image_decoder){
        .decoder = d,
        .shares = {.cores = 1},
        .cores = MIN(thread_cores(), THREADS_MAX),
        .mutex = PTHREAD_MUTEX_INITIALIZER,
        .freed = PTHREAD_COND_INITIALIZER,
        .moved = {PTHREAD_COND_INITIALIZER, PTHREAD_COND_INITIALIZER, PTHREAD_COND_INITIALIZER},
    };
    for (size_t i = 0; i < WORKSPACES; i++) {
        shared->workspaces[i].shared = shared;
    }
    image_memory_open(&shared->memory, d->engine->budget_bytes, shared->cores);
    decode_method only = DECODE_METHODS;
    TRY(views_open(&shared->views, d, options->images, error));
    TRY(read_wish(&only, error));
    return d->gpu ? open_gpu(shared, only, error) : TW_OK;
}

/* Unpacking row groups keeps the spare cores busy, so they get no share of the JPEGs. */
static tw_status take_field(decoder *d, tw_source *source, const field *f, tw_error *error)
{
    if (!source->table->has_cells) {
        ((image_decoder *)d->state)->shares.cores = 0;
    }
    return decoder_take_bytes(d, source, f, error);
}

static void close_images(decoder *d)
{
    image_decoder *shared = d->state;
    for (workspace *w = shared->workspaces; w < shared->workspaces + WORKSPACES; w++) {
        worker_pool_close(&w->threads);
        gpu_stream_close(w->stream);
        for (size_t method = 0; method < DECODE_METHODS; method++) {
            buffer_free(&w->queues[method].images);
        }
    }
    jpeg_close(&shared->nvjpeg);
    for (size_t method = 0; method < DECODE_METHODS; method++) {
        for (size_t i = 0; i < THREADS_MAX; i++) {
            worker_close(d->gpu, &shared->workers[method][i]);
        }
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

static tw_status plan_image(workspace *w, uint32_t i, tw_error *error)
{
    const image_decoder *shared = w->shared;
    if (shared->decoder->engine->cancelled) {
        return fail_cancelled(error);
    }
    slice file = decode_input(w->job, i);
    image_facts *facts = &w->facts[i];
    TRY(image_inspect(&shared->views.sets->options, file, facts, error));
    w->images[i] = (image){BY_CPU, .region = images_need(w, i)};
    if (facts->suits_gpu && shared->decoder->gpu) {
        w->images[i].method =
            shares_choose(&shared->shares, &shared->views, decode_key(w->job, i), facts, file);
        /* The CUDA cores shrink nothing, and the CPU must give their pixels. */
        if (shared->shares.multiprocessors > 0) {
            w->images[i].region.shrink = 1;
        }
    }
    return TW_OK;
}

static tw_status plan_item(void *context, unsigned thread, size_t i, tw_error *error)
{
    workspace *w = context;
    return decode_note_damage(w->job, (uint32_t)i, plan_image(w, (uint32_t)i, error), error);
}

static tw_status decode_batch(workspace *w, tw_error *error)
{
    decode_job *job = w->job;
    const views *v = &w->shared->views;
    uint32_t count = job->from->view.count;
    uint64_t threads = job->from->columns[job->column].bytes / PLAN_THREAD_BYTES;
    TRY(images_in_parallel(w, count, (unsigned)clamp(threads, 1, w->shared->cores), plan_item,
                           error));
    TRY(images_run_tasks(w, error));
    /* The CPU has the last word on what the GPU's decoders have refused. */
    for (uint32_t i = 0; i < count; i++) {
        if (!job->damage[i] && !w->images[i].is_done) {
            w->images[i] = (image){BY_CPU, .region = images_need(w, i)};
        }
    }
    TRY(images_run_tasks(w, error));
    for (uint32_t i = 0; i < count; i++) {
        w->shared->decoded[w->images[i].method] += w->images[i].is_done;
    }
    for (unsigned set = 0; set < v->set_count; set++) {
        TRY(decode_close_gaps(job, views_output(v, job, set, 0),
                              v->sets[set].count * v->sets[set].view_bytes, w->stream, error));
    }
    return views_write_geometry(v, job, w->facts, w->stream, error);
}

typedef struct waiting_batch {
    uint64_t number;
    LIST_ENTRY(waiting_batch) link;
} waiting_batch;

/* NULL if none is free, or if an earlier batch waits too. The mutex is held. */
static workspace *find_workspace(image_decoder *shared, uint64_t batch)
{
    for (const waiting_batch *b = LIST_FIRST(&shared->waiting); b; b = LIST_NEXT(b, link)) {
        if (b->number < batch) {
            return NULL;
        }
    }
    for (workspace *w = shared->workspaces; w < shared->workspaces + WORKSPACES; w++) {
        if (!w->taken) {
            return w;
        }
    }
    return NULL;
}

static workspace *take_workspace(image_decoder *shared, uint64_t batch)
{
    waiting_batch own = {batch};
    workspace *w = NULL;
    pthread_mutex_lock(&shared->mutex);
    LIST_INSERT_HEAD(&shared->waiting, &own, link);
    while (!(w = find_workspace(shared, batch))) {
        pthread_cond_wait(&shared->freed, &shared->mutex);
    }
    LIST_REMOVE(&own, link);
    w->taken = true;
    w->batch = batch;
    pthread_cond_broadcast(&shared->freed); /* another may be free, for a later batch */
    pthread_mutex_unlock(&shared->mutex);
    return w;
}

static tw_status decode(decoder *d, decode_job *job, tw_error *error)
{
    image_decoder *shared = d->state;
    workspace *w = take_workspace(shared, job->from->number);
    w->thread = pthread_self();
    w->job = job;
    w->images = calloc(job->from->view.count, sizeof *w->images);
    w->facts = calloc(job->from->view.count, sizeof *w->facts);
    tw_status status = w->images && w->facts ? decode_batch(w, error) : fail_memory(error);
    status = decoder_finish(d, job, status, w->stream, error);
    free(w->images);
    free(w->facts);
    pthread_mutex_lock(&shared->mutex);
    w->taken = false;
    pthread_cond_broadcast(&shared->freed);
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
    .take_field = take_field,
    .decode = decode,
    .add_stats = add_stats,
};
