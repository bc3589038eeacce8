/* The catalog is the SQLite database that says which objects a store has, and where their bytes
 * are.
 *
 * Terms:
 *     row         A bucket's id, a key, and the object's record (store/format/object.h).
 *     connection  A `catalog`: one handle on the database, for one thread at a time.
 *     WAL         SQLite's write-ahead log. A commit is an append to it, and a sync.
 *     replica     The catalog of one node of a shared store (replica.h).
 *
 * One connection writes at a time. Readers never wait for it: a transaction that reads sees the
 * catalog as it was when the transaction began. A row is written only after the bytes that it
 * points at are durable, so a crash can leave bytes without a row, but never a row without its
 * bytes.
 *
 * sql.c runs the statements. connection.c has transactions, and catalog.c has the tables. */
#pragma once

#include "store/format/url.h"

#define CATALOG_NAME "catalog.db"
#define CATALOG_VERSION 1

typedef struct catalog catalog;

typedef struct bucket_info {
    char name[BUCKET_MAX_BYTES + 1];
    int64_t id; /* holds for one transaction */
    int64_t created_ns;
} bucket_info;

typedef struct segment_row {
    uint32_t id;
    uint64_t size;  /* of a remote segment, 0 means that it was never committed, and never can be */
    int64_t died_s; /* when compaction found that no row needs it, or 0 */
} segment_row;
