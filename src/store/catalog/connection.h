/* A connection to the catalog, and its transactions. */
#pragma once

#include "base/task.h"
#include "store/catalog/schema.h"

#define CATALOG_TIMEOUT_MS 60000

/* Creates the file, but no tables, if `write` is set and it is missing. */
tw_status catalog_open(const char *folder, bool write, catalog **opened, tw_error *error);

/* The same for a file with another name than CATALOG_NAME. */
tw_status catalog_open_named(const char *folder, const char *name, bool write, catalog **opened,
                             tw_error *error);
void catalog_close(catalog *c);

/* Gives 0 for a catalog without tables, and refuses a newer version or another program's file. */
tw_status catalog_version(catalog *c, int *version, tw_error *error);

/* Makes the tables in a new transaction, which it leaves open. */
tw_status catalog_begin_create(catalog *c, tw_error *error);

tw_status catalog_begin(catalog *c, bool write, tw_error *error);

/* Commits, with a sync, if `status` is TW_OK, and rolls back if not. Returns the outcome. */
tw_status catalog_end(catalog *c, tw_status status, tw_error *error);

/* Changes nothing, but makes the transaction write and sync. */
tw_status catalog_touch(catalog *c, tw_error *error);

/* Gives an older catalog the current version, as part of the open transaction. Version 2 only adds
 * kinds of rows, so nothing is rewritten. A catalog that is no replica does so with its first
 * write.
 */
tw_status catalog_migrate(catalog *c, tw_error *error);

/* For ledger.h. Each transaction that writes starts with zeros. */
ledger *catalog_ledger(catalog *c);

bool catalog_in_transaction(const catalog *c);

/* Checks the b-trees and their order, but not the records. */
tw_status catalog_check(catalog *c, task *t, tw_error *error);

/* How long to wait for another connection's lock. */
void catalog_set_timeout(catalog *c, int timeout_ms);

/* For a connection that commits without pause: a larger cache, and fewer, firmer checkpoints. */
tw_status catalog_tune_for_writes(catalog *c, tw_error *error);

/* A number in shared memory that changes with each commit by any process, before that commit
 * returns. Ask within a transaction; it lasts until catalog_close. NULL on a read-only mount. */
const _Atomic uint32_t *catalog_commit_counter(catalog *c);
