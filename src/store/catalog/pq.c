#include "store/catalog/pq.h"

#include "base/clock.h"
#include "base/fork.h"
#include "base/interrupt.h"
#include "base/invariant.h"
#include "base/library.h"
#include "base/text.h"

#include <endian.h>
#include <libpq-fe.h>
#include <poll.h>

#define POLL_MS 100
#define SLOWEST_BYTES_PER_S (64 * KIB)
#define BYTEA_OID 17
#define INT8_OID 20

#define CONNECTION_FUNCTIONS(X)                                                                    \
    X(PQconnectPoll)                                                                               \
    X(PQconnectStartParams)                                                                        \
    X(PQconninfoFree)                                                                              \
    X(PQconninfoParse)                                                                             \
    X(PQerrorMessage)                                                                              \
    X(PQfinish)                                                                                    \
    X(PQsetErrorVerbosity)                                                                         \
    X(PQsetNoticeProcessor)                                                                        \
    X(PQsetnonblocking)                                                                            \
    X(PQsocket)                                                                                    \
    X(PQstatus)                                                                                    \
    X(PQtransactionStatus)

#define QUERY_FUNCTIONS(X)                                                                         \
    X(PQclear)                                                                                     \
    X(PQconsumeInput)                                                                              \
    X(PQflush)                                                                                     \
    X(PQgetResult)                                                                                 \
    X(PQgetlength)                                                                                 \
    X(PQgetvalue)                                                                                  \
    X(PQisBusy)                                                                                    \
    X(PQntuples)                                                                                   \
    X(PQresultErrorField)                                                                          \
    X(PQresultStatus)                                                                              \
    X(PQsendQuery)                                                                                 \
    X(PQsendQueryParams)

#define FUNCTIONS(X) CONNECTION_FUNCTIONS(X) QUERY_FUNCTIONS(X)

typedef struct libpq {
    FUNCTIONS(LIBRARY_FIELD)
} libpq;

static libpq pq;
static tw_error load_failure;

static void load_once(void)
{
#define REQUIRED(name) LIBRARY_SYMBOL(libpq, name, false)
    static const library_symbol symbols[] = {FUNCTIONS(REQUIRED)};
    if (library_load("libpq.so.5", symbols, COUNT_OF(symbols), &pq, &load_failure) != TW_OK) {
        error_prefix(&load_failure, "a catalog in PostgreSQL needs libpq; install the package "
                                    "libpq5 (Debian, Ubuntu) or libpq (Red Hat, conda)");
    }
}

static tw_status load(tw_error *error)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    fork_guard_enter();
    pthread_once(&once, load_once);
    fork_guard_leave();
    return load_failure.status == TW_OK ? TW_OK : error_copy(error, &load_failure);
}

tw_status pq_check_address(const char *address, tw_error *error)
{
    slice rest = slice_of(address);
    bool fits = rest.size < PQ_ADDRESS_BYTES && text_is_utf8(rest) &&
                (text_skip(&rest, "postgresql://") || text_skip(&rest, "postgres://"));
    /* With a '/' or an '@' in a password, libpq would take a part of it for something else. */
    const char *at = strrchr(address, '@');
    bool has_password = fits && at && memchr(rest.data, ':', (size_t)(at - rest.data));
    TRY(load(error));
    PQconninfoOption *options = fits ? pq.PQconninfoParse(address, NULL) : NULL;
    for (const PQconninfoOption *o = options; o && o->keyword; o++) {
        has_password |= o->val && o->dispchar[0] == '*';
    }
    fits = options != NULL;
    pq.PQconninfoFree(options);
    if (has_password) {
        return fail(error, TW_INVALID,
                    "the catalog's address holds a password; put that in ~/.pgpass or PGPASSWORD");
    }
    return fits ? TW_OK
                : fail(error, TW_INVALID,
                       "expected a catalog's address like postgresql://user@host:5432/database, of "
                       "up to %d bytes",
                       PQ_ADDRESS_BYTES - 1);
}

/* ---- The connection ---- */

static void drop_result(pq_link *l)
{
    if (l->result) {
        pq.PQclear(l->result);
        l->result = NULL;
    }
}

void pq_disconnect(pq_link *l)
{
    drop_result(l);
    if (l->connection && l->fork_generation == fork_generation()) {
        pq.PQfinish(l->connection);
    }
    l->connection = NULL;
}

static tw_status lose(pq_link *l, tw_status status)
{
    l->fault = PQ_LOST;
    pq_disconnect(l);
    return status;
}

static tw_status fail_link(pq_link *l, tw_error *error)
{
    const char *cause = pq.PQerrorMessage(l->connection);
    return lose(l, fail(error, TW_IO, "%s: the catalog's database cannot be reached: %.*s",
                        l->address, (int)strcspn(cause, "\n"), cause));
}

static tw_status await(pq_link *l, short events, int64_t allowed_ns, tw_error *error)
{
    struct pollfd socket = {pq.PQsocket(l->connection), events};
    int64_t start_ns = monotonic_ns();
    /* The time is counted in polls, so that a process that was paused does not give up at once. */
    for (int64_t waited_ns = 0; poll(&socket, 1, POLL_MS) <= 0; waited_ns += POLL_MS * NS_PER_MS) {
        if (monotonic_ns() - start_ns > INTERRUPT_GRACE_NS && interrupt_is_asked()) {
            return lose(l, fail_cancelled(error));
        }
        if (MIN(waited_ns, monotonic_ns() - start_ns) > allowed_ns) {
            return lose(l, fail(error, TW_IO,
                                "%s: the catalog's database has not answered within %.3g s; check "
                                "it, or raise TENSORWELL_S3_TIMEOUT",
                                l->address, (double)allowed_ns / NS_PER_S));
        }
    }
    return TW_OK;
}

static void ignore_notice(void *context, const char *message)
{
}

static tw_status fail_to_connect(pq_link *l, tw_error *error)
{
    /* A verbose message holds the SQLSTATE, which libpq gives in no other way here. */
    const char *cause = pq.PQerrorMessage(l->connection);
    bool is_crowded = strstr(cause, " 53300: ") || strstr(cause, " 57P03: ");
    bool is_refused = strstr(cause, " 28P01: ") || strstr(cause, " 28000: ") ||
                      strstr(cause, " 3D000: ") || strstr(cause, "fe_sendauth");
    tw_status status = fail_link(l, error);
    l->fault = is_crowded ? PQ_CROWDED : is_refused ? PQ_REFUSED : PQ_LOST;
    return status;
}

tw_status pq_connect(pq_link *l, tw_error *error)
{
    pq_disconnect(l);
    l->fault = PQ_REFUSED;
    TRY(load(error));
    const char *const names[] = {"fallback_application_name", "dbname", NULL};
    const char *const values[] = {"tensorwell", l->address, NULL};
    l->fork_generation = fork_generation();
    l->connection = pq.PQconnectStartParams(names, values, true);
    if (!l->connection) {
        return fail_memory(error);
    }
    pq.PQsetErrorVerbosity(l->connection, PQERRORS_VERBOSE);
    pq.PQsetNoticeProcessor(l->connection, ignore_notice, NULL);
    PostgresPollingStatusType state = PGRES_POLLING_WRITING;
    while (state != PGRES_POLLING_OK) {
        if (state == PGRES_POLLING_FAILED || pq.PQstatus(l->connection) == CONNECTION_BAD) {
            return fail_to_connect(l, error);
        }
        TRY(await(l, state == PGRES_POLLING_READING ? POLLIN : POLLOUT, l->patience_ns, error));
        /* This takes the locks of OpenSSL. */
        fork_guard_enter();
        state = pq.PQconnectPoll(l->connection);
        fork_guard_leave();
    }
    return pq.PQsetnonblocking(l->connection, true) == 0 ? TW_OK : fail_link(l, error);
}

bool pq_in_transaction(const pq_link *l)
{
    return l->connection && pq.PQtransactionStatus(l->connection) != PQTRANS_IDLE;
}

/* ---- Statements ---- */

static const struct {
    const char *state; /* an SQLSTATE, or its start */
    pq_fault fault;
    tw_status status;
    const char *meaning;
} failures[] = {
    {"40", PQ_CONFLICT, TW_IO, "has a conflict"},
    {"23505", PQ_CONFLICT, TW_IO, "has a conflict"},
    {"08", PQ_LOST, TW_IO, "cannot be reached"},
    {"57P", PQ_LOST, TW_IO, "cannot be reached"},
    {"53100", PQ_REFUSED, TW_NO_SPACE, "is full"},
    {"25006", PQ_REFUSED, TW_DENIED, "is read-only"},
    {"42501", PQ_REFUSED, TW_DENIED, "denies this user"},
    {"3F000", PQ_REFUSED, TW_IO, "holds no catalog; check the address, or restore it"},
    {"42P01", PQ_REFUSED, TW_IO, "holds no catalog; check the address, or restore it"},
    {"", PQ_REFUSED, TW_IO, "has failed"},
};

static tw_status fail_statement(pq_link *l, const PGresult *result, tw_error *error)
{
    const char *state = pq.PQresultErrorField(result, PG_DIAG_SQLSTATE);
    const char *cause = pq.PQresultErrorField(result, PG_DIAG_MESSAGE_PRIMARY);
    const char *severity = pq.PQresultErrorField(result, PG_DIAG_SEVERITY_NONLOCALIZED);
    if (!state || !cause) {
        return fail_link(l, error);
    }
    size_t i = 0;
    while (!slice_starts_with(slice_of(state), slice_of(failures[i].state))) {
        i++;
    }
    l->fault = failures[i].fault;
    tw_status status = fail(error, failures[i].status, "%s: the catalog's database %s (%s)",
                            l->address, failures[i].meaning, cause);
    bool has_ended = !severity || strcmp(severity, "ERROR") != 0;
    return has_ended || l->fault == PQ_LOST ? lose(l, status) : status;
}

static tw_status receive(pq_link *l, int64_t allowed_ns, tw_error *error)
{
    for (;;) {
        int unsent = pq.PQflush(l->connection);
        if (unsent == 0 && !pq.PQisBusy(l->connection)) {
            return TW_OK;
        }
        if (unsent < 0) {
            return fail_link(l, error);
        }
        TRY(await(l, unsent ? POLLIN | POLLOUT : POLLIN, allowed_ns, error));
        if (!pq.PQconsumeInput(l->connection)) {
            return fail_link(l, error);
        }
    }
}

static tw_status finish(pq_link *l, size_t sent_bytes, tw_error *error)
{
    int64_t allowed_ns = l->patience_ns + (int64_t)(sent_bytes / SLOWEST_BYTES_PER_S) * NS_PER_S;
    tw_status status = TW_OK;
    drop_result(l);
    while (l->connection) {
        TRY(receive(l, allowed_ns, error));
        PGresult *result = pq.PQgetResult(l->connection);
        if (!result) {
            break;
        }
        ExecStatusType kind = pq.PQresultStatus(result);
        if (kind == PGRES_TUPLES_OK) {
            drop_result(l);
            l->result = result;
            continue;
        }
        if (kind != PGRES_COMMAND_OK) {
            status = fail_statement(l, result, error);
        }
        pq.PQclear(result);
    }
    return status;
}

static tw_status check_connected(pq_link *l, tw_error *error)
{
    if (l->connection && l->fork_generation == fork_generation()) {
        return TW_OK;
    }
    return lose(
        l, fail(error, TW_IO, "%s: the connection to the catalog's database was lost", l->address));
}

tw_status pq_run(pq_link *l, const char *sql, const slice *parameters, size_t count,
                 tw_error *error)
{
    const char *values[PQ_PARAMETERS_MAX];
    int sizes[PQ_PARAMETERS_MAX];
    int formats[PQ_PARAMETERS_MAX];
    size_t bytes = 0;
    INVARIANT(count <= PQ_PARAMETERS_MAX);
    TRY(check_connected(l, error));
    for (size_t i = 0; i < count; i++) {
        values[i] = parameters[i].data;
        sizes[i] = (int)parameters[i].size;
        formats[i] = 1;
        bytes += parameters[i].size;
    }
    if (bytes > 900 * MIB) {
        l->fault = PQ_REFUSED;
        return fail(error, TW_INVALID,
                    "a commit's keys and records may take 900 MiB; commit more often");
    }
    if (!pq.PQsendQueryParams(l->connection, sql, (int)count, NULL, values, sizes, formats, 1)) {
        return fail_link(l, error);
    }
    return finish(l, bytes, error);
}

tw_status pq_run_script(pq_link *l, const char *sql, tw_error *error)
{
    TRY(check_connected(l, error));
    return pq.PQsendQuery(l->connection, sql) ? finish(l, 0, error) : fail_link(l, error);
}

int pq_row_count(const pq_link *l)
{
    return l->result ? pq.PQntuples(l->result) : 0;
}

slice pq_bytes(const pq_link *l, int row, int column)
{
    if (row >= pq_row_count(l)) {
        return slice_of("");
    }
    return (slice){pq.PQgetvalue(l->result, row, column),
                   (size_t)pq.PQgetlength(l->result, row, column)};
}

int64_t pq_number(const pq_link *l, int row, int column)
{
    uint64_t digits = 0;
    cursor_copy(&(cursor){pq_bytes(l, row, column), false}, &digits, sizeof digits);
    return (int64_t)be64toh(digits);
}

/* ---- Arrays ---- */

/* Big-endian, except that `count` is not until the array is finished. */
typedef struct array_header {
    uint32_t dimensions;
    uint32_t has_nulls;
    uint32_t type;
    uint32_t count;
    uint32_t first_index;
} array_header;

static array_header *header_of(buffer *array)
{
    if (array->size == 0) {
        buffer_append(array, &(array_header){0}, sizeof(array_header));
    }
    return array->failed ? NULL : BUFFER_ITEMS(*array, array_header);
}

void pq_add_bytes(buffer *array, slice value)
{
    array_header *header = header_of(array);
    if (header) {
        header->count++;
    }
    uint32_t size = htobe32(value.data ? (uint32_t)value.size : UINT32_MAX);
    buffer_append(array, &size, sizeof size);
    buffer_add(array, value);
}

void pq_add_number(buffer *array, int64_t value)
{
    uint64_t digits = htobe64((uint64_t)value);
    pq_add_bytes(array, (slice){(const char *)&digits, sizeof digits});
}

static slice finish_array(buffer *array, uint32_t type)
{
    array_header *header = header_of(array);
    if (header) {
        uint32_t one = htobe32(1);
        *header = (array_header){one, one, htobe32(type), htobe32(header->count), one};
    }
    return buffer_slice(array);
}

slice pq_bytes_array(buffer *array)
{
    return finish_array(array, BYTEA_OID);
}

slice pq_number_array(buffer *array)
{
    return finish_array(array, INT8_OID);
}
