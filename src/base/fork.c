#include "base/fork.h"

#include "base/clock.h"

#include <fcntl.h>
#include <jansson.h>
#include <openssl/crypto.h>
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#endif

#define DESCRIPTORS_MAX (1 << 20) /* Linux's default for fs.nr_open */
#define GUARD_WAIT_NS (2 * NS_PER_S)
/* Guards that overlap must not keep a fork waiting. */
#define GATE_INITIALIZER PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP

static unsigned generation;

/* Shared by the threads that are in a guard, and exclusive to the one that forks. */
static pthread_rwlock_t gate = GATE_INITIALIZER;
static _Thread_local unsigned guard_depth;
static _Thread_local bool has_gate;
static _Thread_local bool has_exit_hook;

/* Under `mutex`, which a fork holds. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static fork_hook *hooks;

/* Changed inside a guard. Only the pages in use take memory. */
static atomic_bool is_private[DESCRIPTORS_MAX];
static atomic_int private_end;

/* glibc's hook for C++'s thread_local, which runs before the destructors of pthread keys. */
int at_thread_exit(void (*run)(void *), void *argument,
                   void *library) __asm__("__cxa_thread_atexit_impl");

static void before_fork(void)
{
    pthread_mutex_lock(&mutex);
    for (const fork_hook *hook = hooks; hook; hook = hook->next) {
        if (hook->before) {
            hook->before();
        }
    }
    /* Last, since only this wait is bounded: the holder of a hook's lock may enter a guard. */
    struct timespec deadline = timespec_of(clock_ns(CLOCK_REALTIME) + GUARD_WAIT_NS);
    has_gate = guard_depth == 0 && pthread_rwlock_timedwrlock(&gate, &deadline) == 0;
}

static void resume_parent(void)
{
    if (has_gate) {
        pthread_rwlock_unlock(&gate);
    }
    for (const fork_hook *hook = hooks; hook; hook = hook->next) {
        if (hook->in_parent) {
            hook->in_parent();
        }
    }
    pthread_mutex_unlock(&mutex);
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
    for (int fd = 0; fd < private_end; fd++) {
        if (atomic_exchange(&is_private[fd], false)) {
            drop_private_descriptor(fd);
        }
    }
    pthread_mutex_unlock(&mutex);
    /* glibc knows a writer by its thread id, which is new here, so the gate cannot be unlocked. */
#ifdef __SANITIZE_THREAD__
    if (has_gate) {
        __tsan_mutex_pre_unlock(&gate, 0);
        __tsan_mutex_post_unlock(&gate, 0);
    }
#endif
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
    /* Else the first use does it, and a child that is forked just then waits for that for ever. */
    json_object_seed(0);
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

/* OpenSSL's own clean-up of a thread would take a global lock outside any guard. */
static void end_thread(void *unused)
{
    fork_guard_enter();
    OPENSSL_thread_stop();
    fork_guard_leave();
}

void fork_guard_enter(void)
{
    if (!has_exit_hook) {
        has_exit_hook = true;
        at_thread_exit(end_thread, NULL, &generation);
    }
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

void fork_set_private(int fd, bool on)
{
    if (fd < 0 || fd >= DESCRIPTORS_MAX) {
        return;
    }
    is_private[fd] = on;
    for (int end = private_end; end <= fd;) {
        atomic_compare_exchange_weak(&private_end, &end, fd + 1);
    }
}

bool fork_is_private(int fd)
{
    return fd >= 0 && fd < DESCRIPTORS_MAX && is_private[fd];
}
