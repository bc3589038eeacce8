/* A shared store's log. A commit is the next numbered entry, and only one node can create that.
 *
 * Old entries are deleted, in ascending order, so to a node that has slept a missing entry may look
 * like the log's end, and creating it like a commit. It therefore believes an answer about entry
 * n + 1 only if its own entry n is still there afterwards; or if, by the engine's clock, n was the
 * last entry too recently for n + 1 to have come and gone. */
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
