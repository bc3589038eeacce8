#include "store/shared/lease.h"

#include "base/clock.h"
#include "base/fork.h"
#include "base/interrupt.h"
#include "base/threads.h"
#include "store/shared/shared.h"

#include <semaphore.h>
#include <stdlib.h>

struct lease {
    shared *shared;
    char name[PREFIX_NAME_BYTES];
    buffer ids;
    int64_t first_due_ns;
    bool has_thread;
    unsigned fork_generation; /* the thread's */
    pthread_t thread;
    sem_t closing;
    atomic_bool interrupted; /* closing does not wait for an outage: a lease expires by itself */
};

static int64_t next_due_ns(const lease *l)
{
    return monotonic_ns() + l->shared->grace_period_s * NS_PER_S / 3;
}

static void *renew(void *context)
{
    lease *l = context;
    interrupt_watch(interrupter_of_flag(&l->interrupted));
    bool written = false;
    for (int64_t due_ns = l->first_due_ns;; due_ns = next_due_ns(l)) {
        struct timespec next = timespec_of(due_ns);
        if (sem_clockwait(&l->closing, CLOCK_MONOTONIC, &next) == 0) {
            break;
        }
        /* Credentials that may only read leave the reader with only the grace period. */
        written |= prefix_put(&l->shared->s3, l->name, buffer_slice(&l->ids), NULL) == TW_OK;
    }
    if (written) {
        prefix_delete(&l->shared->s3, l->name, NULL);
    }
    return NULL;
}

tw_status lease_start(lease *l, tw_error *error)
{
    TRY(prefix_name_lease("", l->name, error));
    sem_init(&l->closing, 0, 0);
    l->fork_generation = fork_generation();
    tw_status status = thread_start(&l->thread, renew, l, error);
    l->has_thread = status == TW_OK;
    return status;
}

tw_status lease_open(const tw_store *store, slice ids, lease **opened, tw_error *error)
{
    lease *l = *opened = malloc(sizeof *l);
    if (!l) {
        return fail_memory(error);
    }
    *l = (lease){shared_of(store)};
    l->first_due_ns = next_due_ns(l);
    buffer_add(&l->ids, ids);
    return l->ids.failed ? fail_memory(error) : lease_start(l, error);
}

void lease_close(lease *l)
{
    if (!l) {
        return;
    }
    if (l->has_thread && l->fork_generation == fork_generation()) {
        l->interrupted = true;
        sem_post(&l->closing);
        pthread_join(l->thread, NULL);
    }
    buffer_free(&l->ids);
    free(l);
}
