/* A shared store's log, which orders the commits of all nodes. log.c has the algorithm. */
#pragma once

#include "store/shared/shared.h"

#define LOG_FOLDER "log/"

void log_name(int64_t position, char name[PREFIX_NAME_BYTES]);

/* Returns once every commit that was acknowledged before `since_ns`, by the monotonic clock, has
 * been applied. Threads that ask at once share the requests. */
tw_status log_sync(tw_store *store, int64_t since_ns, tw_error *error);

/* Whether that would return at once. */
bool log_is_synced(const tw_store *store, int64_t since_ns);

/* Before a transaction that writes. */
tw_status log_prepare(tw_store *store, attempts *tries, tw_error *error);

/* Ends a transaction whose changes were recorded, as catalog_end does. If another node has
 * committed first, it catches up, sets `tries->again` and gives TW_OK. */
tw_status log_commit(tw_store *store, catalog *c, tw_status status, attempts *tries,
                     tw_error *error);
