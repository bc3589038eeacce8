/* The catalog is the SQLite database that says which objects a store has, and where their bytes
 * are.
 *
 * Terms:
 *     row         A bucket's id, a key, and the object's record (store/format/object.h).
 *     area        One of a bucket's four sets of rows. Each has an id and a name of its own, so
 *                 upkeep treats it like any other bucket.
 *     connection  A `catalog`: one handle on the database, for one thread at a time.
 *     WAL         SQLite's write-ahead log. A commit is an append to it, and a sync.
 *     replica     The catalog of one node of a shared store (replica.h).
 *
 * One connection writes at a time. Readers never wait for it: a transaction that reads sees the
 * catalog as it was when the transaction began. A row is written only after the bytes that it
 * points at are durable, so a crash can leave bytes without a row, but never a row without its
 * bytes.
 *
 * sql.c runs the statements, connection.c has transactions, and tables.c has the tables. The files
 * above those use no SQL: catalog.c reads buckets and snapshots, and lifetimes.c changes them. */
#pragma once

#include "store/format/url.h"

#define CATALOG_NAME "catalog.db"
#define CATALOG_VERSION 2

/* A retired row's key is the object's, a zero byte, and 16 hex digits. */
#define KEY_SUFFIX_BYTES 17
#define ROW_KEY_MAX_BYTES (KEY_MAX_BYTES + KEY_SUFFIX_BYTES)

/* The catalog stores these numbers. */
typedef enum area {
    AREA_CURRENT,  /* the objects */
    AREA_PAST,     /* rows that have ended, and that a snapshot shows */
    AREA_VERSIONS, /* S3 versions that are not current, and delete markers */
    AREA_CHANGED,  /* the keys that a backup has yet to look at */
    AREA_COUNT,
} area;

/* An area's name is its mark, and then the bucket's name. */
#define AREA_MARKS "^~+"
#define AREA_NAME_BYTES (BUCKET_MAX_BYTES + 2)

/* An id has the bucket's own in its low bits, then the area, and then 1 + a snapshot's epoch. */
#define AREA_SHIFT 32
#define SNAPSHOT_SHIFT 34
#define EPOCH_MAX ((UINT64_C(1) << (63 - SNAPSHOT_SHIFT)) - 2)

static inline int64_t area_id(int64_t bucket, area which)
{
    return (bucket & UINT32_MAX) | (int64_t)which << AREA_SHIFT;
}

static inline bool id_is_snapshot(int64_t bucket)
{
    return bucket >> SNAPSHOT_SHIFT != 0;
}

static inline uint64_t snapshot_epoch(int64_t bucket)
{
    return (uint64_t)(bucket >> SNAPSHOT_SHIFT) - 1;
}

typedef struct catalog catalog;

typedef struct bucket_info {
    char name[BUCKET_MAX_BYTES + 1]; /* the bucket's own, also for a snapshot or an area */
    int64_t id;                      /* holds for one transaction */
    int64_t created_ns;
} bucket_info;

typedef struct segment_row {
    uint32_t id;
    uint64_t size;  /* of a remote segment, 0 means that it was never committed, and never can be */
    int64_t died_s; /* when compaction found that no row needs it, or 0 */
} segment_row;

/* The catalog stores these numbers. */
enum {
    VERSIONING_NEVER,
    VERSIONING_ENABLED,
    VERSIONING_SUSPENDED,
};

/* In a backup, these stand in a bucket's rules for a generation. */
enum {
    GENERATION_PARTIAL_BACKUP = 1, /* no run has finished copying the bucket */
    GENERATION_BACKUP = 2,
};

/* What every change to a bucket's objects must heed. An ordinary commit only reads it. It is stored
 * field by field, as the next struct is, so both grow only at their ends. */
typedef struct bucket_rules {
    uint64_t epoch; /* each snapshot ends one */
    uint64_t held;  /* 1 + the epoch of the newest snapshot, or 0 if there is none */
    uint64_t versioning;
    uint64_t quota;      /* in bytes, or 0 */
    uint64_t generation; /* of the latest backup that has begun, or 0 */
} bucket_rules;

static inline bool bucket_is_backup(const bucket_rules *rules)
{
    return rules->generation == GENERATION_PARTIAL_BACKUP || rules->generation == GENERATION_BACKUP;
}

typedef struct bucket_totals {
    uint64_t objects;
    uint64_t bytes;
    uint64_t versions; /* those that are not current, and delete markers */
    uint64_t version_bytes;
} bucket_totals;

#define LEDGER_SEGMENTS 64

/* What a transaction knows of the bucket that it changed last; see ledger.h. */
typedef struct ledger {
    bucket_info bucket; /* its id is 0 if there is none */
    bucket_rules rules;
    bucket_totals totals;
    bool unsaved;                     /* the totals */
    uint32_t shared[LEDGER_SEGMENTS]; /* some of the segments that it has noted as shared */
} ledger;

#define STAMP_SLOTS 64

/* Stamps' numbers depend on these, and are stored. */
typedef enum stamp_kind {
    STAMP_CURRENT,
    STAMP_HISTORY,
    STAMP_KINDS,
} stamp_kind;

/* What a transaction has done to the stamps; see stamps.h. */
typedef struct stamp_notes {
    int64_t system; /* the id of the system bucket, once it is known */
    int64_t bucket;
    uint64_t changed[STAMP_KINDS]; /* a bit for each of that bucket's slots */
    bool keeps_history;            /* lifetimes.c sets it during a change that no snapshot shows */
} stamp_notes;
