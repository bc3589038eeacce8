/* What the postgres_*.c files share. postgres.h has the terms. */
#pragma once

#include "s3/client/outage.h"
#include "store/catalog/postgres.h"
#include "store/catalog/pq.h"
#include "store/catalog/sql.h"
#include "store/catalog/workset.h"

/* What SQLite has other tables for are rows under these bucket ids. They are stored. */
enum {
    TABLE_SEGMENTS = -3,
    TABLE_FACTS = -2,
    TABLE_BUCKETS = -1,
    SYSTEM_ID = 1,
};

/* A scan that the commit must repeat. `end` is where the rows that it has seen end. */
typedef struct seen_range {
    int64_t bucket;
    slice first;
    slice end;
    slice asked_end;
    int64_t count;
} seen_range;

typedef struct known_totals {
    int64_t bucket;
    bucket_totals stored;
    bucket_totals now; /* with this transaction's changes */
    bool is_stale;
    uint64_t quota; /* that the commit must keep, or 0 */
} known_totals;

typedef struct postgres {
    pq_link link;
    uint8_t store_id[STORE_ID_BYTES];
    int64_t outage_ns;
    s3_service *service;

    /* Of the open transaction. */
    bool is_open;
    bool writes;
    bool is_creating; /* every row that it writes is new */
    bool is_rerun;
    tw_error failure; /* of a statement; nothing is committed after one */
    buffer run;
    workset rows;
    buffer expected; /* of work_row *: those that the next fetch brings along */
    buffer ranges;   /* of seen_range */
    buffer totals;   /* of known_totals */
    buffer touched;  /* the numbers of the stamps that it changes, an int64_t each */
} postgres;

static inline postgres *postgres_of(const catalog *c)
{
    return c->state;
}

/* A bigint as a parameter. It lasts until the end of the enclosing block. */
#define PQ_NUMBER(value)                                                                           \
    ((slice){(const char *)&(uint64_t){__builtin_bswap64((uint64_t)(value))}, sizeof(uint64_t)})

/* ---- postgres_rows.c ---- */

/* As pq_run, within the open transaction. */
tw_status postgres_ask(postgres *p, const char *sql, const slice *parameters, size_t count,
                       tw_error *error);

/* The same for pq_run_script. */
tw_status postgres_ask_script(postgres *p, const char *script, tw_error *error);

/* The record is empty if there is no row. It holds until the next statement. Unless `rely`, the
 * commit does not check it. */
tw_status postgres_get(postgres *p, int64_t bucket, slice key, bool rely, slice *record,
                       tw_error *error);

/* An empty record deletes the row. */
tw_status postgres_set(postgres *p, int64_t bucket, slice key, slice record, tw_error *error);

/* Makes the next fetch bring this row along. */
tw_status postgres_expect(postgres *p, int64_t bucket, slice key, tw_error *error);

/* Takes the row for missing without a look. If it is not, the commit finds out, and the rerun
 * looks. */
tw_status postgres_guess_absent(postgres *p, int64_t bucket, slice key, tw_error *error);

typedef tw_status pair_fn(void *context, slice key, slice record, tw_error *error);

/* Unless `rely`, it shows none of this transaction's writes, and the commit does not check it. */
tw_status postgres_scan(postgres *p, int64_t bucket, slice first, slice end, int64_t limit,
                        bool rely, pair_fn *visit, void *context, tw_error *error);

void postgres_forget_rows(postgres *p);

/* ---- postgres_commit.c ---- */

tw_status postgres_begin(postgres *p, bool write, tw_error *error);
tw_status postgres_end(postgres *p, tw_error *error);

/* Keeps other commits out of the bucket's current rows until this transaction ends. */
tw_status postgres_hold(postgres *p, int64_t bucket, tw_error *error);

/* Sends the workset. With a `nonce`, the commit leaves a receipt. */
tw_status postgres_apply(postgres *p, slice nonce, bool with_writes, tw_error *error);

/* ---- postgres_locks.c ---- */

/* Adds the advisory locks that the commit needs to an array, in the order in which to take them.
 * An exclusive one is negated. */
void postgres_list_locks(postgres *p, buffer *array);

int64_t postgres_area_lock(int64_t bucket);
int64_t postgres_quota_lock(int64_t bucket);

/* Whether commits lock such rows themselves, rather than their group. */
bool postgres_locks_rows(int64_t bucket);

#define LOCK_OF_CATALOG 1
