/* Sets all the methods to work on a batch at once; see workspace.h for the terms. A free worker
 * goes to the earliest batch that has images for it. So a method moves on to the next batch while
 * the others finish this one, and no more threads decode than there are workers. */
#include "base/clock.h"
#include "feed/decoders/workspace.h"

/* On the GPU, for a worker of the CPU. */
#define CPU_KEPT_BYTES (64 * MIB)

/* One decodes while the other waits for its last kernel. */
#define HARDWARE_WORKERS 2

/* Each takes about a core to stage its scans. */
#define CUDA_WORKERS_MIN 2
#define CUDA_WORKERS_MAX 4

const method_ops *const image_methods[DECODE_METHODS] = {&hardware_method, &cuda_method,
                                                         &cpu_method};

static size_t images_left(const image_queue *q)
{
    return BUFFER_COUNT(q->images, uint32_t) - q->taken;
}

/* Whether no earlier batch has images left for the method. */
static bool is_next(const workspace *w, decode_method method)
{
    const workspace *all = w->shared->workspaces;
    for (const workspace *other = all; other < all + WORKSPACES; other++) {
        const image_queue *q = &other->queues[method];
        if (other->is_running && other->batch < w->batch && images_left(q) > 0) {
            return false;
        }
    }
    return true;
}

/* NULL once other tasks have emptied the queue. The mutex is held. */
static worker *take_worker(workspace *w, decode_method method)
{
    image_decoder *shared = w->shared;
    const image_queue *q = &w->queues[method];
    while (images_left(q) > 0) {
        for (unsigned i = 0; i < q->workers; i++) {
            worker *own = &shared->workers[method][i];
            if (!own->taken && is_next(w, method)) {
                own->taken = true;
                return own;
            }
        }
        pthread_cond_wait(&shared->moved[method], &shared->mutex);
    }
    return NULL;
}

/* The mutex is held. */
static image_run take_run(workspace *w, decode_method method)
{
    const method_ops *ops = image_methods[method];
    image_queue *q = &w->queues[method];
    image_run run = {BUFFER_ITEMS(q->images, uint32_t) + q->taken, !ops->measure};
    size_t most = ops->measure ? MIN(images_left(q), LAUNCH_VIEWS / w->shared->views.total) : 1;
    for (; run.count < most; run.count++) {
        room more = ops->measure(w, run.images[run.count]);
        more.staged_bytes += run.room.staged_bytes;
        more.scratch_bytes += run.room.scratch_bytes;
        if (run.count > 0 && (more.staged_bytes > ops->run_max.staged_bytes ||
                              more.scratch_bytes > ops->run_max.scratch_bytes)) {
            break;
        }
        run.room = more;
    }
    q->taken += run.count;
    if (images_left(q) == 0) {
        pthread_cond_broadcast(&w->shared->moved[method]);
    }
    return run;
}

/* Until the queue is empty, or an earlier batch needs the worker. The mutex is held, and let go
 * while it decodes. */
static tw_status take_runs(workspace *w, decode_method method, worker *own, tw_error *error)
{
    const method_ops *ops = image_methods[method];
    image_decoder *shared = w->shared;
    const decoder *d = shared->decoder;
    tw_status status = TW_OK;
    while (status == TW_OK && images_left(&w->queues[method]) > 0 && is_next(w, method)) {
        image_run run = take_run(w, method);
        pthread_mutex_unlock(&shared->mutex);
        status = d->engine->cancelled ? fail_cancelled(error) : ops->decode(w, own, run, error);
        pthread_mutex_lock(&shared->mutex);
    }
    pthread_mutex_unlock(&shared->mutex);
    if (status == TW_OK && ops->finish) {
        status = ops->finish(w, own, error);
    }
    uint64_t kept_bytes = ops->measure ? 2 * SCRATCH_BYTES : CPU_KEPT_BYTES;
    tw_status rested = worker_rest(d->gpu, own, kept_bytes, status == TW_OK ? error : NULL);
    pthread_mutex_lock(&shared->mutex);
    return status == TW_OK ? rested : status;
}

static tw_status run_task(void *context, unsigned thread, size_t number, tw_error *error)
{
    workspace *w = context;
    image_decoder *shared = w->shared;
    decode_method method = 0;
    for (; number >= w->queues[method].tasks; method++) {
        number -= w->queues[method].tasks;
    }
    gpu_enter(shared->decoder->gpu);
    pthread_mutex_lock(&shared->mutex);
    tw_status status = TW_OK;
    for (worker *own; status == TW_OK && (own = take_worker(w, method));) {
        status = take_runs(w, method, own, error);
        own->taken = false;
        pthread_cond_broadcast(&shared->moved[method]);
    }
    /* After a failure no more tasks start, and later batches must not wait for these images. */
    for (size_t i = 0; status != TW_OK && i < DECODE_METHODS; i++) {
        w->queues[i].taken += images_left(&w->queues[i]);
        pthread_cond_broadcast(&shared->moved[i]);
    }
    pthread_mutex_unlock(&shared->mutex);
    gpu_leave(shared->decoder->gpu);
    return status;
}

static tw_status fill_queues(workspace *w, tw_error *error)
{
    image_queue *queues = w->queues;
    for (size_t i = 0; i < DECODE_METHODS; i++) {
        buffer_clear(&queues[i].images);
        queues[i].taken = 0;
    }
    for (uint32_t i = 0; i < w->job->from->view.count; i++) {
        if (!w->job->damage[i] && !w->images[i].is_done) {
            buffer_append(&queues[w->images[i].method].images, &i, sizeof i);
        }
    }
    unsigned cores = w->shared->cores;
    queues[BY_HARDWARE].workers = HARDWARE_WORKERS;
    queues[BY_CUDA].workers = (unsigned)clamp(cores / 4, CUDA_WORKERS_MIN, CUDA_WORKERS_MAX);
    /* The threads that feed the GPU's decoders must not wait for a core. */
    size_t for_gpu = images_left(&queues[BY_HARDWARE]) + images_left(&queues[BY_CUDA]);
    queues[BY_CPU].workers = for_gpu > images_left(&queues[BY_CPU]) ? (cores + 1) / 2 : cores;
    for (image_queue *q = queues; q < queues + DECODE_METHODS; q++) {
        if (q->images.failed) {
            return fail_memory(error);
        }
        q->tasks = (unsigned)MIN(q->workers, images_left(q));
    }
    return TW_OK;
}

/* The loader counts the time of its own threads. */
static tw_status run_item(void *context, unsigned thread, size_t item, tw_error *error)
{
    workspace *w = context;
    if (pthread_equal(pthread_self(), w->thread)) {
        return w->work(w, thread, item, error);
    }
    int64_t start_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);
    tw_status status = w->work(w, thread, item, error);
    w->shared->helpers_cpu_ns += clock_ns(CLOCK_THREAD_CPUTIME_ID) - start_ns;
    return status;
}

tw_status images_in_parallel(workspace *w, size_t count, unsigned threads, parallel_fn *work,
                             tw_error *error)
{
    w->work = work;
    return worker_pool_run(&w->threads, count, threads, run_item, w, error);
}

static void set_running(workspace *w, bool is_running)
{
    pthread_mutex_lock(&w->shared->mutex);
    w->is_running = is_running;
    pthread_mutex_unlock(&w->shared->mutex);
}

tw_status images_run_tasks(workspace *w, tw_error *error)
{
    TRY(fill_queues(w, error));
    size_t tasks =
        w->queues[BY_HARDWARE].tasks + w->queues[BY_CUDA].tasks + w->queues[BY_CPU].tasks;
    set_running(w, true);
    tw_status status = images_in_parallel(w, tasks, THREADS_MAX, run_task, error);
    set_running(w, false);
    return status;
}
