/* Backing a store up into another store, of either kind. backup.c has the algorithm. */
#pragma once

#include "store/store.h"

typedef struct backup_result {
    bool incremental; /* it has looked only at the keys that had changed */
    uint64_t removed; /* rows that the store no longer has */
} backup_result;

/* Makes `to` hold what `from` held at one moment of this call: its objects, versions, snapshots,
 * settings and access keys. `to` must be empty, or an earlier backup of `from` that nothing else
 * has changed. Both must be writable. The task counts the rows and bytes that are copied. A row
 * that cannot be read is a problem of the task, and `to` keeps what it has of that key. */
tw_status store_backup(tw_store *from, tw_store *to, task *t, backup_result *result,
                       tw_error *error);
