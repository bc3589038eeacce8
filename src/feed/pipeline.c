#include "feed/pipeline.h"

#include "base/fork.h"
#include "base/interrupt.h"

#include <stdlib.h>

#define POLL_MS 10

/* Threads must be out of the GPU's driver before it shuts down at exit. Handlers run in reverse,
 * so each pipeline with a GPU registers ours anew. */
static pthread_mutex_t open_mutex = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, pipeline) open_pipelines;

static void forget_open_pipelines(void)
{
    pthread_mutex_init(&open_mutex, NULL);
    LIST_INIT(&open_pipelines);
}

FORK_HOOK(.in_child = forget_open_pipelines)

static bool can_plan(const pipeline *p)
{
    return p->is_running && !p->is_planning && !*p->cancelled &&
           p->next_to_plan < MIN(p->end, p->next_to_deliver + p->depth);
}

/* Plans and works on one thing. It has the mutex at its start and its end. */
static void make_next(pipeline *p, unsigned worker)
{
    uint64_t number = p->next_to_plan++;
    size_t slot = number % p->depth;
    bool ended = false;
    tw_error outcome;
    p->is_planning = true;
    pthread_mutex_unlock(&p->mutex);
    tw_status status = p->ops->plan(p->context, slot, &ended, &outcome);
    pthread_mutex_lock(&p->mutex);
    p->is_planning = false;
    if (status == TW_OK && !ended) {
        if (can_plan(p)) {
            pthread_cond_signal(&p->work);
        }
        pthread_mutex_unlock(&p->mutex);
        status = p->ops->work(p->context, worker, slot, &outcome);
        pthread_mutex_lock(&p->mutex);
    }
    p->ready[slot] = status == TW_OK && !ended;
    if (!p->ready[slot] && number < p->end) {
        p->end = number;
        p->failure = status == TW_OK ? (tw_error){TW_OK} : outcome;
        p->failure.status = status;
    }
}

static void *run_worker(void *argument)
{
    pipeline *p = argument;
    pthread_setname_np(pthread_self(), "tensorwell");
    interrupt_watch(interrupter_of_flag(p->cancelled));
    gpu_enter(p->gpu);
    pthread_mutex_lock(&p->mutex);
    unsigned worker = p->workers_claimed++;
    for (int64_t counted_ns = 0; !p->is_closing;) {
        if (!can_plan(p)) {
            pthread_cond_wait(&p->work, &p->mutex);
            continue;
        }
        p->busy++;
        make_next(p, worker);
        p->busy--;
        pthread_cond_broadcast(&p->progress);
        int64_t used_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);
        p->cpu_ns += used_ns - counted_ns;
        counted_ns = used_ns;
    }
    pthread_mutex_unlock(&p->mutex);
    gpu_leave(p->gpu);
    return NULL;
}

static void end_workers(pipeline *p)
{
    pthread_mutex_lock(&p->mutex);
    *p->cancelled = true;
    p->is_closing = true;
    pthread_cond_broadcast(&p->work);
    pthread_mutex_unlock(&p->mutex);
    while (p->thread_count > 0) {
        pthread_join(p->threads[--p->thread_count], NULL);
    }
}

static void end_all_workers(void)
{
    pthread_mutex_lock(&open_mutex);
    for (pipeline *p = LIST_FIRST(&open_pipelines); p; p = LIST_NEXT(p, live_link)) {
        end_workers(p);
    }
    pthread_mutex_unlock(&open_mutex);
}

static bool end_workers_at_exit(pipeline *p)
{
    pthread_mutex_lock(&open_mutex);
    LIST_INSERT_HEAD(&open_pipelines, p, live_link);
    pthread_mutex_unlock(&open_mutex);
    fork_guard_enter();
    bool registered = atexit(end_all_workers) == 0;
    fork_guard_leave();
    return registered;
}

tw_status pipeline_open(pipeline *p, unsigned threads, tw_error *error)
{
    pthread_mutex_init(&p->mutex, NULL);
    pthread_cond_init(&p->work, NULL);
    pthread_cond_init(&p->progress, NULL);
    p->ready = calloc(p->depth, sizeof *p->ready);
    if (!p->ready || (p->gpu && !end_workers_at_exit(p))) {
        return fail_memory(error);
    }
    for (; p->thread_count < clamp(threads, 1, THREADS_MAX); p->thread_count++) {
        TRY(thread_start(&p->threads[p->thread_count], run_worker, p, error));
    }
    return TW_OK;
}

void pipeline_close(pipeline *p)
{
    if (!p->ready) {
        return;
    }
    if (p->gpu) {
        pthread_mutex_lock(&open_mutex);
        LIST_REMOVE(p, live_link);
        pthread_mutex_unlock(&open_mutex);
    }
    end_workers(p);
    pipeline_stop(p);
    free(p->ready);
    p->ready = NULL;
}

void pipeline_start(pipeline *p)
{
    pthread_mutex_lock(&p->mutex);
    p->next_to_plan = p->next_to_deliver = 0;
    p->end = UINT64_MAX;
    p->is_running = true;
    pthread_cond_signal(&p->work);
    pthread_mutex_unlock(&p->mutex);
}

void pipeline_stop(pipeline *p)
{
    pthread_mutex_lock(&p->mutex);
    *p->cancelled = true;
    p->is_running = false;
    while (p->busy > 0 && p->thread_count > 0) {
        pthread_cond_wait(&p->progress, &p->mutex);
    }
    pthread_mutex_unlock(&p->mutex);
    for (size_t slot = 0; slot < p->depth; slot++) {
        p->ops->clear(p->context, slot);
        p->ready[slot] = false;
    }
}

static bool has_news(const pipeline *p)
{
    return !p->is_running || p->next_to_deliver == p->end ||
           p->ready[p->next_to_deliver % p->depth];
}

static tw_status take_news(const pipeline *p, size_t *slot, tw_error *error)
{
    if (!has_news(p)) {
        return fail(error, TW_TIMEOUT, "the next batch is not ready");
    }
    if (!p->is_running) {
        return fail(error, TW_INVALID, "no epoch is under way; start one");
    }
    bool ended = p->next_to_deliver == p->end;
    *slot = ended ? PIPELINE_ENDED : p->next_to_deliver % p->depth;
    return ended && p->failure.status != TW_OK ? error_copy(error, &p->failure) : TW_OK;
}

tw_status pipeline_peek(pipeline *p, int timeout_ms, size_t *slot, int64_t *waited_ns,
                        tw_error *error)
{
    pthread_mutex_lock(&p->mutex);
    int64_t start_ns = has_news(p) || timeout_ms == 0 ? 0 : monotonic_ns();
    struct timespec until =
        timespec_of(timeout_ms < 0 ? INT64_MAX : start_ns + timeout_ms * NS_PER_MS);
    for (int late = start_ns == 0; !late && !has_news(p);) {
        late = pthread_cond_clockwait(&p->progress, &p->mutex, CLOCK_MONOTONIC, &until);
    }
    *waited_ns += start_ns ? monotonic_ns() - start_ns : 0;
    tw_status status = take_news(p, slot, error);
    pthread_mutex_unlock(&p->mutex);
    return status;
}

tw_status pipeline_wait(pipeline *p, size_t *slot, tw_error *error)
{
    for (int64_t waited_ns = 0; !interrupt_is_asked();) {
        tw_status status = pipeline_peek(p, POLL_MS, slot, &waited_ns, error);
        if (status != TW_TIMEOUT) {
            return status;
        }
    }
    return fail_cancelled(error);
}

void pipeline_advance(pipeline *p)
{
    p->ops->clear(p->context, p->next_to_deliver % p->depth);
    pthread_mutex_lock(&p->mutex);
    p->ready[p->next_to_deliver++ % p->depth] = false;
    if (can_plan(p)) {
        pthread_cond_signal(&p->work);
    }
    pthread_mutex_unlock(&p->mutex);
}
