/* Open segments that many threads share. Whoever holds one needs no pin: compaction may remove its
 * name, but not its bytes. */
#pragma once

#include "store/store.h"

typedef struct segment_file {
    uint32_t id;
    int fd;
    atomic_uint holders;
    bool used; /* since the last sweep; under the set's mutex */
} segment_file;

/* Start it as {store, PTHREAD_MUTEX_INITIALIZER}. */
typedef struct segment_files {
    const tw_store *store;
    pthread_mutex_t mutex;
    buffer open; /* pointers, by id */
} segment_files;

/* Without `wait`, a segment that is not open gives TW_WOULD_WAIT. TW_CHANGED means that it is gone:
 * compaction has moved the object since its row was read, or else the store is damaged. */
tw_status segment_files_hold(segment_files *set, uint32_t id, bool wait, segment_file **file,
                             tw_error *error);

static inline void segment_file_release(segment_file *file)
{
    file->holders--;
}

/* Closes those that nobody has used since the last sweep, so that removed ones free their space. */
void segment_files_sweep(segment_files *set);

void segment_files_close(segment_files *set);
