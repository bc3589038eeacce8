/* Opening a local store and its catalog costs more than reading a small object. So a process that
 * reads one store twice in quick succession keeps it for the next read. It does so only for a
 * moment, because an open store holds off a repair of its catalog, and the freeing of space in
 * place. */
#pragma once

#include "base/clock.h"
#include "store/store.h"

#define KEPT_STORE_NS (100 * NS_PER_MS)
#define KEPT_STORE_WAITS 5 /* of that length are enough on a busy machine */

/* As tw_store_open, for reading, with the default options. The stamp tells its catalog from any
 * other, and from one that is copied over it. */
tw_status kept_store_open(const char *folder, tw_store **store, uint64_t *stamp, tw_error *error);

/* Takes the place of tw_store_close, which it is if the stamp is 0. */
void kept_store_close(tw_store *store, uint64_t stamp);

/* Closes the kept store now, if there is one. */
void kept_store_release(void);
