/* A link to a PostgreSQL server, through libpq, which is loaded at run time.
 *
 * Every wait has a deadline and can be interrupted. A link keeps no state in its session, such as
 * a prepared statement or a setting, so a pooler may move it between transactions. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

#define PQ_ADDRESS_BYTES 1024
#define PQ_PARAMETERS_MAX 20

typedef enum pq_fault {
    PQ_REFUSED,  /* the statement has had no effect, and repeating it would not help */
    PQ_CONFLICT, /* it has had no effect, because of another transaction */
    PQ_LOST,     /* the link is gone, and the statement's outcome is not known */
    PQ_CROWDED,  /* the server is starting, or has no room for another connection */
} pq_fault;

/* For one thread at a time. Start it with the first two fields. */
typedef struct pq_link {
    char address[PQ_ADDRESS_BYTES];
    int64_t patience_ns;
    struct pg_conn *connection;
    unsigned fork_generation;
    struct pg_result *result; /* of the latest statement that gave rows */
    pq_fault fault;           /* of the latest failure */
} pq_link;

/* Refuses what is no postgresql:// address, and one with a password. It never quotes the text. */
tw_status pq_check_address(const char *address, tw_error *error);

tw_status pq_connect(pq_link *l, tw_error *error);

/* This rolls back an open transaction. In the child of a fork it leaves the socket alone. */
void pq_disconnect(pq_link *l);

/* Parameters and results are in PostgreSQL's binary format. A parameter without data is NULL. */
tw_status pq_run(pq_link *l, const char *sql, const slice *parameters, size_t count,
                 tw_error *error);

/* Several statements in one round trip. Results are text. */
tw_status pq_run_script(pq_link *l, const char *sql, tw_error *error);

bool pq_in_transaction(const pq_link *l);

int pq_row_count(const pq_link *l);
slice pq_bytes(const pq_link *l, int row, int column);
int64_t pq_number(const pq_link *l, int row, int column);

/* ---- Arrays, as parameters. A buffer that is empty may be added to. ---- */

void pq_add_bytes(buffer *array, slice value);
void pq_add_number(buffer *array, int64_t value);
slice pq_bytes_array(buffer *array);
slice pq_number_array(buffer *array);
