/* The catalog's statements, and how they are run. Only this folder uses it. */
#pragma once

#include "base/buffer.h"
#include "store/catalog/fork.h"
#include "store/catalog/schema.h"

#include <limits.h>
#include <sqlite3.h>

#define REPAIR_ADVICE "run `tensorwell check --repair`"

typedef enum query {
    /* A shared store's log holds these numbers, so they cannot change. */
    ADD_BUCKET,
    DROP_BUCKET,
    PUT,
    REPLACE,
    DELETE,
    SET_FACT,
    ADD_REMOTE,
    MARK_DEAD,
    DROP_REMOTE,
    LOGGED_COUNT,

    BEGIN_READ = LOGGED_COUNT,
    BEGIN_WRITE,
    COMMIT,
    ROLLBACK,
    USER_VERSION,
    VERSION,
    INTEGRITY,
    FIND_BUCKET,
    BUCKETS,
    INSERT,
    GET,
    SCAN,
    ADD_SEGMENT,
    DROP_SEGMENT,
    SEGMENTS,
    GET_FACT,
    REMOTE_SEGMENTS,
    COPY,

    /* SQLite has no use for these, and gives no rows. */
    EXPECT,
    HOLD,
    TOTALS,
    QUOTA,
    STAMP,
    TOUCH,
    RUN_SECONDS,
    QUERY_COUNT,
} query;

struct catalog {
    const struct catalog_engine *engine;
    void *state;  /* PostgreSQL's */
    bool changed; /* the latest query has changed a row */
    sqlite3 *db;
    sqlite3_stmt *statements[QUERY_COUNT];
    buffer record;         /* for catalog_find */
    bucket_info latest[2]; /* found in this transaction: a user's bucket, and the system's */
    bool writing;          /* in a transaction that may take more changes */
    int version;           /* of the format, in this transaction */
    ledger ledger;
    stamp_notes stamps;
    int timeout_ms;
    int64_t waiting_ns; /* since when it waits for a lock */
    int checkpoint_at;  /* the length of the WAL, in pages */
    char folder[PATH_MAX];
    char path[PATH_MAX];
    open_database registered;

    /* Of a replica. */
    unsigned generation; /* 0 for any other catalog */
    bool damaged;
    buffer recorded;
};

/* ?1, ?2 to ?4, and ?5. */
typedef struct arguments {
    int64_t number;
    slice strings[3];
    int64_t value;
} arguments;

/* SQLite's current row, or without a statement the columns themselves. */
typedef struct result_row {
    sqlite3_stmt *statement;
    slice strings[2];
    int64_t numbers[3];
    int number_count; /* for sql_read_numbers */
} result_row;

/* Sets `*more` to false to end the query early. */
typedef tw_status row_fn(void *context, const result_row *row, bool *more, tw_error *error);

/* What a database does for the catalog. */
typedef struct catalog_engine {
    tw_status (*run)(catalog *c, query q, arguments given, row_fn *visit, void *context,
                     tw_error *error);
    tw_status (*execute)(catalog *c, const char *sqlite_text, tw_error *error);
    bool (*in_transaction)(const catalog *c);
    void (*close)(catalog *c);
} catalog_engine;

extern const catalog_engine sqlite_engine;

tw_status sql_run(catalog *c, query q, arguments given, row_fn *visit, void *context,
                  tw_error *error);
tw_status sql_execute(catalog *c, const char *sql, tw_error *error);
tw_status sql_fail(catalog *c, tw_error *error);
slice sql_column(const result_row *row, int column);
int64_t sql_number(const result_row *row, int column);

/* A row_fn that reads the columns into an array of int64_t. */
tw_status sql_read_numbers(void *context, const result_row *row, bool *more, tw_error *error);

/* Notes for a replica's log that a statement has had the effect of this query. */
void sql_record(catalog *c, query q, arguments given);

/* Runs a query that writes. On a replica, it records what has changed, for the log. */
tw_status sql_change(catalog *c, query q, arguments given, tw_error *error);
