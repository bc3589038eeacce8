#include "base/fork.h"

#include "base/buffer.h"
#include "base/clock.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

#define GUARD_WAIT_NS (2 * NS_PER_S)
/* Guards that overlap must not keep a fork waiting. */
#define GATE_INITIALIZER PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP

static unsigned generation;

/* Shared by the threads that are in a guard, and exclusive to the one that forks. */
static pthread_rwlock_t gate = GATE_INITIALIZER;
static _Thread_local unsigned guard_depth;
static _Thread_local bool has_gate;

/* Under `mutex`, which a fork holds. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static fork_hook *hooks;
static buffer is_private; /* a byte for each descriptor */

static void before_fork(void)
{
    struct timespec deadline = timespec_of(clock_ns(CLOCK_REALTIME) + GUARD_WAIT_NS);
    has_gate = guard_depth == 0 && pthread_rwlock_timedwrlock(&gate, &deadline) == 0;
    pthread_mutex_lock(&mutex);
    for (const fork_hook *hook = hooks; hook; hook = hook->next) {
        if (hook->before) {
            hook->before();
        }
    }
}

static void resume_parent(void)
{
    for (const fork_hook *hook = hooks; hook; hook = hook->next) {
        if (hook->in_parent) {
            hook->in_parent();
        }
    }
    pthread_mutex_unlock(&mutex);
    if (has_gate) {
        pthread_rwlock_unlock(&gate);
    }
}

/* Closing first leaves a number free for the stand-in, also at the limit of open files. */
static void drop_private_descriptor(int fd)
{
    close(fd);
    int stand_in = open("/dev/null", O_PATH | O_CLOEXEC);
    if (stand_in >= 0 && stand_in != fd) {
        dup3(stand_in, fd, O_CLOEXEC);
        close(stand_in);
    }
}

static void start_child(void)
{
    generation++;
    for (size_t fd = 0; fd < is_private.size; fd++) {
        if (is_private.data[fd]) {
            drop_private_descriptor((int)fd);
        }
    }
    buffer_clear(&is_private);
    pthread_mutex_unlock(&mutex);
    gate = (pthread_rwlock_t)GATE_INITIALIZER;
    if (guard_depth > 0) {
        pthread_rwlock_rdlock(&gate);
    }
    for (const fork_hook *hook = hooks; hook; hook = hook->next) {
        if (hook->in_child) {
            hook->in_child();
        }
    }
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(before_fork, resume_parent, start_child);
}

unsigned fork_generation(void)
{
    return generation;
}

void fork_add_hook(fork_hook *hook)
{
    pthread_mutex_lock(&mutex);
    hook->next = hooks;
    hooks = hook;
    pthread_mutex_unlock(&mutex);
}

void fork_guard_enter(void)
{
    if (guard_depth++ == 0) {
        pthread_rwlock_rdlock(&gate);
    }
}

void fork_guard_leave(void)
{
    if (--guard_depth == 0) {
        pthread_rwlock_unlock(&gate);
    }
}

int fork_add_private(int fd)
{
    pthread_mutex_lock(&mutex);
    is_private.failed = false;
    while (is_private.size <= (size_t)fd && !is_private.failed) {
        buffer_add_byte(&is_private, 0);
    }
    bool added = !is_private.failed;
    if (added) {
        is_private.data[fd] = 1;
    }
    pthread_mutex_unlock(&mutex);
    return added ? 0 : ENOMEM;
}

void fork_remove_private(int fd)
{
    pthread_mutex_lock(&mutex);
    if ((size_t)fd < is_private.size) {
        is_private.data[fd] = 0;
    }
    pthread_mutex_unlock(&mutex);
}
