/* Which source has taken each key in one import, so that no archive's member replaces another's. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

#include <pthread.h>

#define NO_CLAIM UINT32_MAX

/* Threads share it. Start it with its mutex. */
typedef struct claims {
    pthread_mutex_t mutex;
    struct claim *table;
    size_t capacity;
    size_t count;
} claims;

/* Gives the source that claimed the key before, or NO_CLAIM. */
tw_status claims_add(claims *c, slice key, uint32_t source, uint32_t *earlier, tw_error *error);
void claims_free(claims *c);
