#include "base/threads.h"

#include "base/base.h"
#include "base/interrupt.h"

#include <sched.h>
#include <signal.h>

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
