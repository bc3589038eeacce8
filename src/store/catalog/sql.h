/* What catalog.c and replica.c have in common. */
#pragma once

#include "store/catalog/catalog.h"
#include "store/catalog/fork.h"

#include <limits.h>
#include <sqlite3.h>

typedef enum query {
    /* A shared store's log holds these numbers, so they cannot change. */
    ADD_BUCKET,
    DROP_BUCKET,
    PUT,
    REPLACE,
    DELETE,
    SET_FACT,
    PLACE,
    BURY,
    UNPLACE,
    LOGGED_COUNT,

    BEGIN_READ = LOGGED_COUNT,
    BEGIN_WRITE,
    COMMIT,
    USER_VERSION,
    VERSION,
    INTEGRITY,
    FIND_BUCKET,
    BUCKETS,
    GET,
    SCAN,
    ADD_SEGMENT,
    DROP_SEGMENT,
    SEGMENTS,
    GET_FACT,
    PLACED,
    COPY,
    QUERY_COUNT,
} query;

struct catalog {
    sqlite3 *db;
    sqlite3_stmt *statements[QUERY_COUNT];
    buffer record;         /* for catalog_find */
    bucket_info latest[2]; /* found in this transaction: a user's bucket, and the system's */
    int timeout_ms;
    int64_t waiting_ns; /* since when it waits for a lock */
    int checkpoint_at;  /* the length of the WAL, in pages */
    char folder[PATH_MAX];
    char path[PATH_MAX];
    open_database registered;

    /* Of a shared store. */
    unsigned generation;
    bool damaged;
    bool recording;
    buffer recorded;
};

/* ?1, ?2 to ?4, and ?5. */
typedef struct arguments {
    int64_t number;
    slice strings[3];
    int64_t value;
} arguments;

/* Sets `*more` to false to end the query early. */
typedef tw_status row_fn(void *context, sqlite3_stmt *row, bool *more, tw_error *error);

tw_status sql_run(catalog *c, query q, arguments given, row_fn *visit, void *context,
                  tw_error *error);
tw_status sql_execute(catalog *c, const char *sql, tw_error *error);
tw_status sql_fail(catalog *c, tw_error *error);
slice sql_column(sqlite3_stmt *row, int column);

/* replica.c. Notes a query that has changed something. */
void sql_record(catalog *c, query q, const arguments *given);
