#include "store/lease.h"

#include "base/clock.h"
#include "base/interrupt.h"
#include "base/text.h"
#include "base/threads.h"
#include "store/shared.h"

#include <semaphore.h>
#include <stdlib.h>
#include <unistd.h>

struct lease {
    shared *shared;
    char name[BACKEND_NAME_BYTES];
    buffer ids;
    pid_t owner;
    pthread_t thread;
    sem_t closing;
    atomic_bool interrupted; /* closing does not wait for an outage: a lease expires by itself */
};

static void *renew(void *context)
{
    lease *l = context;
    interrupt_watch(interrupter_of_flag(&l->interrupted));
    bool written = false;
    for (;;) {
        struct timespec next = timespec_of(monotonic_ns() + l->shared->grace_s * NS_PER_S / 3);
        if (sem_clockwait(&l->closing, CLOCK_MONOTONIC, &next) == 0) {
            break;
        }
        /* Credentials that may only read leave the reader with the grace alone. */
        written |= backend_put(&l->shared->backend, l->name, buffer_slice(&l->ids), NULL) == TW_OK;
    }
    if (written) {
        backend_delete(&l->shared->backend, l->name, NULL);
    }
    return NULL;
}

tw_status lease_open(const tw_store *store, slice ids, lease **opened, tw_error *error)
{
    uint8_t nonce[SHARED_ID_BYTES];
    TRY(shared_random(nonce, sizeof nonce, error));
    lease *l = malloc(sizeof *l);
    if (!l) {
        return fail_memory(error);
    }
    *l = (lease){store->shared, LEASE_FOLDER, .owner = getpid()};
    hex_encode(nonce, sizeof nonce, l->name + strlen(LEASE_FOLDER));
    buffer_add(&l->ids, ids);
    sem_init(&l->closing, 0, 0);
    tw_status status =
        l->ids.failed ? fail_memory(error) : thread_start(&l->thread, renew, l, error);
    if (status != TW_OK) {
        buffer_free(&l->ids);
        free(l);
        return status;
    }
    *opened = l;
    return TW_OK;
}

void lease_close(lease *l)
{
    if (!l) {
        return;
    }
    if (l->owner == getpid()) {
        l->interrupted = true;
        sem_post(&l->closing);
        pthread_join(l->thread, NULL);
    }
    buffer_free(&l->ids);
    free(l);
}
