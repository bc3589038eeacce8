/* Putting finished segments into a shared store's engine, and then into its catalog. */
#pragma once

#include "store/format/segment.h"

#define PLACING_THREADS 8

typedef struct shipment {
    const tw_store *store;
    uint32_t id; /* 0 if there is none */
    uint32_t size;
    int fd;
    pthread_t thread;
    atomic_bool interrupted;
    tw_error outcome;
} shipment;

/* For one thread. Starts as zeros. */
typedef struct placing {
    shipment under_way[PLACING_THREADS];
    size_t next;
    buffer arrived; /* of `placed`: in the engine, and not yet committed */
} placing;

/* Starts to upload a segment whose last frame is finished, and closes it. */
tw_status placing_start(placing *p, segment *s, tw_error *error);

tw_status placing_wait(placing *p, tw_error *error);

/* Both in one, on the calling thread, into a list like `arrived`. */
tw_status placing_now(buffer *arrived, segment *s, tw_error *error);

/* Adds their rows. It fails for one that has waited so long that it was collected as garbage. */
tw_status placing_commit(catalog *c, slice arrived, tw_error *error);

/* Deletes them from the engine. No commit may have named them. */
void placing_withdraw(const tw_store *store, slice arrived);

/* Withdraws what has arrived. */
void placing_close(placing *p, const tw_store *store);
