/* What the catalog of a shared store has beyond a local one's. It is a replica: every node makes
 * the same changes to its own, in the order of the log. */
#pragma once

#include "store/catalog/catalog.h"

/* Stored, so the numbers cannot change. */
typedef enum fact {
    FACT_POSITION,     /* the last entry applied, and its nonce */
    FACT_LOG_BYTES,    /* in all entries up to that */
    FACT_NEXT_SEGMENT, /* the first id that no node has reserved, less one */
    FACT_KEYS,         /* how often the access keys have changed, and their document */
    FACT_DUMP_AT,      /* the position when a node last took on making a dump */
    FACT_DUMP_BYTES,   /* and the log's bytes then */
    FACT_UPKEEP_S,     /* when a server last took on compacting */
    FACT_MOVED,        /* the log has ended, and the catalog is at this address now */
} fact;

/* Makes the tables, unless they are there. */
tw_status catalog_create_shared(catalog *c, tw_error *error);

/* For a connection to a replica, which a power cut may set back but not damage. `generation` is the
 * caller's own. */
tw_status catalog_use_as_copy(catalog *c, unsigned generation, tw_error *error);
unsigned catalog_generation(const catalog *c);
bool catalog_is_damaged(const catalog *c);

/* One that was never set is 0, with no text. `text` may be NULL. */
tw_status catalog_fact(catalog *c, fact which, int64_t *number, buffer *text, tw_error *error);
tw_status catalog_set_fact(catalog *c, fact which, int64_t number, slice text, tw_error *error);

/* Notes that an entry of the log has been applied. This is not itself a change for the log. */
tw_status catalog_set_position(catalog *c, int64_t position, slice nonce, size_t entry_bytes,
                               tw_error *error);

/* Adds a remote segment's row, unless the id has one. */
tw_status catalog_add_remote(catalog *c, uint32_t id, uint32_t size, bool *added, tw_error *error);
tw_status catalog_mark_dead(catalog *c, uint32_t id, int64_t now_s, tw_error *error);
tw_status catalog_drop_remote(catalog *c, uint32_t id, tw_error *error);

/* Appends those with ids from `first` to `last`, ascending. */
tw_status catalog_remote_segments(catalog *c, uint32_t first, uint32_t last, buffer *found,
                                  tw_error *error);

/* For how long the catalog is sure to have missed no commit. A database that has been restarted may
 * have been restored to an earlier time. INT64_MAX for a replica of the log. */
tw_status catalog_unbroken_s(catalog *c, int64_t *seconds, tw_error *error);

/* Gives the changes of this transaction, in the form that catalog_replay takes. No more may follow.
 * They hold until the next transaction begins. */
tw_status catalog_stop_recording(catalog *c, slice *changes, tw_error *error);

tw_status catalog_replay(catalog *c, slice changes, tw_error *error);

/* These need no transaction to be open. The copy is the CATALOG_NAME of a folder. */
tw_status catalog_copy_to(catalog *c, const char *folder, tw_error *error);

/* Replaces the contents with those of `from`, at once for all connections, unless `watcher`,
 * another connection to `c`, shows that it is as far along already. */
tw_status catalog_advance_to(catalog *c, catalog *watcher, catalog *from, tw_error *error);
