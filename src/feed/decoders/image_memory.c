#include "feed/decoders/image_memory.h"

#define KEPT_MIN_BYTES MIB
#define KEPT_MAX_BYTES (32 * MIB)

void image_memory_open(image_memory *m, uint64_t budget_bytes, unsigned workers)
{
    /* Masks have as many workers as images. */
    *m = (image_memory){clamp(budget_bytes / 8 / 2 / workers, KEPT_MIN_BYTES, KEPT_MAX_BYTES),
                        budget_bytes / 4, PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};
}

void image_memory_take(image_memory *m, uint64_t bytes)
{
    if (bytes <= m->kept_bytes) {
        return;
    }
    pthread_mutex_lock(&m->mutex);
    while (m->large_bytes > 0 && m->large_bytes + bytes > m->large_bytes_max) {
        pthread_cond_wait(&m->room, &m->mutex);
    }
    m->large_bytes += bytes;
    pthread_mutex_unlock(&m->mutex);
}

void image_memory_give(image_memory *m, uint64_t bytes)
{
    if (bytes <= m->kept_bytes) {
        return;
    }
    pthread_mutex_lock(&m->mutex);
    m->large_bytes -= bytes;
    pthread_cond_broadcast(&m->room);
    pthread_mutex_unlock(&m->mutex);
}
