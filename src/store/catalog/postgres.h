/* The catalog in PostgreSQL, where transactions of many nodes run side by side.
 *
 * Terms:
 *     workset   What a transaction that writes has read and written so far. It is in memory.
 *     tally     A count of an area's rows, bytes and commits, which the database keeps.
 *     run       A stretch of the database's life with no restart and no restore in it.
 *
 * A transaction that reads is one of PostgreSQL's, at REPEATABLE READ. One that writes is
 * optimistic: it holds nothing in the database while its steps run, so a node that is slow or
 * paused delays no other. Its commit is one statement, which takes locks, checks that all that it
 * has read is unchanged, and applies its writes. If something has changed, the steps run again.
 * If a bucket with a quota has grown, a second round trip checks its total, and commits.
 *
 *     pq.c                 the link to the server
 *     postgres_schema.c    the tables and functions, and making them
 *     postgres_rows.c      finding, scanning and writing rows, through the workset
 *     postgres_queries.c   the catalog's queries, in terms of such rows
 *     postgres_commit.c    beginning and committing */
#pragma once

#include "store/catalog/connection.h"

#define POSTGRES_VERSION 1
#define STORE_ID_BYTES 16

typedef struct postgres_options {
    const char *address;
    uint8_t store_id[STORE_ID_BYTES];
    int64_t patience_ns; /* for one answer */
    int64_t outage_ns;   /* how long an outage is waited for */
} postgres_options;

/* It connects when a transaction begins, and again after an outage. */
tw_status postgres_open(const postgres_options *options, catalog **opened, tw_error *error);

/* Ends a transaction that writes, as catalog_end does. If it must be run again, this sets `*again`
 * and gives TW_OK. A failure of the steps counts only if what they have read still holds. */
tw_status postgres_commit(catalog *c, tw_status status, bool *again, tw_error *error);

/* Deletes the receipts of old commits. It needs no transaction. */
tw_status postgres_tidy(catalog *c, tw_error *error);

/* ---- Making a catalog. All of this is one transaction, which closing rolls back. ---- */

/* Connects, and gives the id of the store whose catalog the database holds, if there is one. */
tw_status postgres_begin_create(catalog *c, bool *exists, uint8_t store_id[STORE_ID_BYTES],
                                tw_error *error);

/* Makes the tables. Rows that are new may then be added, as in any transaction that writes. */
tw_status postgres_create(catalog *c, const uint8_t store_id[STORE_ID_BYTES], tw_error *error);

/* Sends the rows so far, to bound the memory. With `last`, it commits. */
tw_status postgres_flush(catalog *c, bool last, tw_error *error);
