#include "base/threads.h"

#include "base/base.h"
#include "base/interrupt.h"

#include <sched.h>
#include <signal.h>

#define IDLE_NS NS_PER_S
#define POLL_NS (20 * NS_PER_MS)

unsigned thread_cores(void)
{
    cpu_set_t cores;
    /* It fails only on a machine with more cores than the set holds. */
    return sched_getaffinity(0, sizeof cores, &cores) == 0 ? (unsigned)CPU_COUNT(&cores)
                                                           : CPU_SETSIZE;
}

tw_status thread_start(pthread_t *thread, void *(*run)(void *), void *argument, tw_error *error)
{
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int code = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return code ? fail_errno(error, code, "cannot start a thread") : TW_OK;
}

typedef struct parallel_job {
    parallel_fn *work;
    void *context;
    size_t count;
    atomic_size_t next;
    atomic_uint workers;
    atomic_bool interrupted; /* the calling thread is */
    atomic_bool failed;
    tw_error error; /* owned by whoever sets `failed` */
} parallel_job;

static void *parallel_run(void *argument)
{
    parallel_job *job = argument;
    unsigned worker = job->workers++;
    tw_error error;
    for (size_t item = 0; !job->failed && (item = job->next++) < job->count;) {
        if (job->work(job->context, worker, item, &error) != TW_OK &&
            !atomic_exchange(&job->failed, true)) {
            job->error = error;
        }
    }
    return NULL;
}

static void *parallel_help(void *argument)
{
    parallel_job *job = argument;
    interrupt_watch(interrupter_of_flag(&job->interrupted));
    return parallel_run(job);
}

tw_status parallel_for(size_t count, unsigned workers, parallel_fn *work, void *context,
                       tw_error *error)
{
    parallel_job job = {.work = work, .context = context, .count = count};
    pthread_t threads[THREADS_MAX];
    size_t wanted = MIN(count, MIN(workers, THREADS_MAX));
    size_t started = 0;
    /* If a thread cannot start, the others do its share. */
    while (started + 1 < wanted &&
           thread_start(&threads[started], parallel_help, &job, NULL) == TW_OK) {
        started++;
    }
    parallel_run(&job);
    while (started > 0) {
        interrupt_join(threads[--started], &job.interrupted);
    }
    return job.failed ? error_copy(error, &job.error) : TW_OK;
}

/* ---- Pools ---- */

static bool wait_until(pthread_cond_t *event, pthread_mutex_t *mutex, int64_t until_ns)
{
    struct timespec until = timespec_of(until_ns);
    return pthread_cond_clockwait(event, mutex, CLOCK_MONOTONIC, &until) == 0;
}

static void *serve_pool(void *argument)
{
    worker_pool *p = argument;
    pthread_mutex_lock(&p->mutex);
    for (int64_t until_ns = monotonic_ns() + IDLE_NS; !p->is_closing;) {
        if (p->wanted > 0) {
            parallel_job *job = p->job;
            p->wanted--;
            p->busy++;
            pthread_mutex_unlock(&p->mutex);
            parallel_help(job);
            interrupt_watch((interrupter){0});
            until_ns = monotonic_ns() + IDLE_NS;
            pthread_mutex_lock(&p->mutex);
            p->busy--;
            pthread_cond_signal(&p->has_ended);
        } else if (!wait_until(&p->has_work, &p->mutex, until_ns) && p->wanted == 0) {
            break;
        }
    }
    p->alive--;
    pthread_cond_signal(&p->has_ended);
    pthread_mutex_unlock(&p->mutex);
    return NULL;
}

tw_status worker_pool_run(worker_pool *p, size_t count, unsigned workers, parallel_fn *work,
                          void *context, tw_error *error)
{
    parallel_job job = {.work = work, .context = context, .count = count};
    pthread_mutex_lock(&p->mutex);
    p->job = &job;
    p->wanted = MAX(MIN(count, MIN(workers, THREADS_MAX)), 1) - 1;
    for (size_t i = 0; i < MIN(p->wanted, p->alive); i++) {
        pthread_cond_signal(&p->has_work);
    }
    /* If a thread cannot start, the others do its share. */
    for (pthread_t thread;
         p->alive < p->wanted && thread_start(&thread, serve_pool, p, NULL) == TW_OK; p->alive++) {
        pthread_detach(thread);
    }
    pthread_mutex_unlock(&p->mutex);
    parallel_run(&job);
    pthread_mutex_lock(&p->mutex);
    p->wanted = 0;
    while (p->busy > 0) {
        if (!wait_until(&p->has_ended, &p->mutex, monotonic_ns() + POLL_NS)) {
            pthread_mutex_unlock(&p->mutex);
            job.interrupted = job.interrupted || interrupt_is_asked();
            pthread_mutex_lock(&p->mutex);
        }
    }
    p->job = NULL;
    pthread_mutex_unlock(&p->mutex);
    return job.failed ? error_copy(error, &job.error) : TW_OK;
}

void worker_pool_close(worker_pool *p)
{
    pthread_mutex_lock(&p->mutex);
    p->is_closing = true;
    pthread_cond_broadcast(&p->has_work);
    while (p->alive > 0) {
        pthread_cond_wait(&p->has_ended, &p->mutex);
    }
    pthread_mutex_unlock(&p->mutex);
}
