#include "store/catalog/sql.h"

#include "base/invariant.h"
#include "store/catalog/reserve.h"
#include "store/locks.h"

#include <errno.h>
#include <stdio.h>

static const char *const queries[QUERY_COUNT] = {
    [BEGIN_READ] = "BEGIN",
    [BEGIN_WRITE] = "BEGIN IMMEDIATE",
    [COMMIT] = "COMMIT",
    [ROLLBACK] = "ROLLBACK",
    [USER_VERSION] = "PRAGMA user_version",
    [VERSION] = ("SELECT *, EXISTS(SELECT 1 FROM sqlite_schema)"
                 " FROM pragma_user_version, pragma_application_id"),
    [INTEGRITY] = ("SELECT * FROM pragma_integrity_check UNION ALL SELECT 'an object is in no"
                   " bucket' FROM objects WHERE bucket & 0xffffffff"
                   " NOT IN (SELECT id FROM buckets)"),
    [FIND_BUCKET] = "SELECT id, created_ns FROM buckets WHERE name = ?2",
    [ADD_BUCKET] = "INSERT OR IGNORE INTO buckets(created_ns, name) VALUES(?1, ?2)",
    [DROP_BUCKET] = ("DELETE FROM buckets WHERE name = ?2"
                     " AND NOT EXISTS(SELECT 1 FROM objects WHERE bucket = buckets.id)"),
    [BUCKETS] = "SELECT name, id, created_ns FROM buckets ORDER BY name",
    [PUT] = "REPLACE INTO objects VALUES(?1, ?2, ?3)",
    [INSERT] = "INSERT OR IGNORE INTO objects VALUES(?1, ?2, ?3)",
    [REPLACE] = "UPDATE objects SET record = ?4 WHERE bucket = ?1 AND key = ?2 AND record = ?3",
    [DELETE] = "DELETE FROM objects WHERE bucket = ?1 AND key = ?2 AND ?3 IN (x'', record)",
    [GET] = "SELECT record FROM objects WHERE bucket = ?1 AND key = ?2",
    [SCAN] = ("SELECT key, record FROM objects WHERE bucket = ?1 AND key >= ?2 AND key < ?3"
              " ORDER BY key"),
    [ADD_SEGMENT] = "INSERT INTO segments VALUES(nullif(?1, 0))",
    [DROP_SEGMENT] = "DELETE FROM segments WHERE id = ?1",
    [SEGMENTS] = "SELECT id FROM segments ORDER BY id",
    [SET_FACT] = "REPLACE INTO facts VALUES(?1, ?2, ?5)",
    [GET_FACT] = "SELECT number, text FROM facts WHERE id = ?1",
    [ADD_REMOTE] = "INSERT OR IGNORE INTO placed VALUES(?1, ?5, 0)",
    [MARK_DEAD] = "UPDATE placed SET died_s = ?5 WHERE id = ?1 AND died_s = 0",
    [DROP_REMOTE] = "DELETE FROM placed WHERE id = ?1",
    [REMOTE_SEGMENTS] =
        "SELECT id, size, died_s FROM placed WHERE id BETWEEN ?1 AND ?5 ORDER BY id",
    [COPY] = "VACUUM INTO CAST(?2 AS TEXT)",
};

static tw_status fail_locked(const catalog *c, tw_error *error)
{
    char index[PATH_MAX + 8];
    snprintf(index, sizeof index, "%s-shm", c->path);
    /* Who does not wait expects this, and may not take the time to look. */
    if (c->timeout_ms == 0 || !error) {
        return fail(error, TW_IO, "%s: database is locked", c->path);
    }
    return fail(error, TW_IO, "%s: database is locked by %s; let that finish, or end it", c->path,
                lock_find_writer(index).name);
}

tw_status sql_fail(catalog *c, tw_error *error)
{
    const char *cause = sqlite3_errmsg(c->db);
    switch (sqlite3_errcode(c->db)) {
    case SQLITE_FULL:
        reserve_spend(c->folder);
        return fail_errno(error, ENOSPC, "%s", c->path);
    case SQLITE_NOMEM:
        return fail_memory(error);
    case SQLITE_ERROR: /* our SQL is sound, so the schema is not */
    case SQLITE_CORRUPT:
    case SQLITE_NOTADB:
        c->damaged = true;
        return fail(error, TW_CORRUPT, "%s: %s; " REPAIR_ADVICE, c->path, cause);
    case SQLITE_BUSY:
        return fail_locked(c, error);
    case SQLITE_READONLY:
        return fail(error, TW_DENIED, "%s: %s", c->path, cause);
    case SQLITE_IOERR:
    case SQLITE_CANTOPEN:
        if (sqlite3_system_errno(c->db) == ENOSPC || sqlite3_system_errno(c->db) == EDQUOT) {
            reserve_spend(c->folder);
        }
        /* TW_NOT_FOUND from here always means a missing bucket, which callers may pass over. */
        if (sqlite3_system_errno(c->db) != ENOENT && sqlite3_system_errno(c->db) != 0) {
            return fail_errno(error, sqlite3_system_errno(c->db), "%s: %s", c->path, cause);
        }
        return fail(error, TW_IO, "%s: %s", c->path, cause);
    case SQLITE_INTERRUPT:
        return fail_cancelled(error);
    default:
        return fail(error, TW_IO, "%s: %s", c->path, cause);
    }
}

static tw_status execute(catalog *c, const char *sql, tw_error *error)
{
    return sqlite3_exec(c->db, sql, NULL, NULL, NULL) == SQLITE_OK ? TW_OK : sql_fail(c, error);
}

static tw_status run(catalog *c, query q, arguments given, row_fn *visit, void *context,
                     tw_error *error)
{
    if (!queries[q]) {
        return TW_OK;
    }
    if (!c->statements[q] && sqlite3_prepare_v3(c->db, queries[q], -1, SQLITE_PREPARE_PERSISTENT,
                                                &c->statements[q], NULL) != SQLITE_OK) {
        return sql_fail(c, error);
    }
    sqlite3_stmt *statement = c->statements[q];
    /* A visitor does not run the query that it is visiting. */
    INVARIANT(!sqlite3_stmt_busy(statement));
    int count = sqlite3_bind_parameter_count(statement);
    if (count > 0) {
        sqlite3_bind_int64(statement, 1, given.number);
    }
    if (count == 5) {
        sqlite3_bind_int64(statement, count--, given.value);
    }
    for (int i = 2; i <= count; i++) {
        slice text = given.strings[i - 2];
        sqlite3_bind_blob64(statement, i, text.size ? text.data : "", text.size, SQLITE_STATIC);
    }
    tw_status status = TW_OK;
    for (bool more = true; more && status == TW_OK;) {
        int result = sqlite3_step(statement);
        if (result == SQLITE_ROW && visit) {
            status = visit(context, &(result_row){statement}, &more, error);
        } else {
            status = result == SQLITE_DONE ? TW_OK : sql_fail(c, error);
            more = false;
        }
    }
    sqlite3_reset(statement);
    c->changed = sqlite3_changes(c->db) > 0;
    return status;
}

static bool in_transaction(const catalog *c)
{
    return !sqlite3_get_autocommit(c->db);
}

static void close_database(catalog *c)
{
    for (size_t i = 0; i < QUERY_COUNT; i++) {
        sqlite3_finalize(c->statements[i]);
    }
    sqlite3_close(c->db);
    database_unregister(&c->registered);
    reserve_take_back(c->folder);
}

const catalog_engine sqlite_engine = {run, execute, in_transaction, close_database};

tw_status sql_run(catalog *c, query q, arguments given, row_fn *visit, void *context,
                  tw_error *error)
{
    return c->engine->run(c, q, given, visit, context, error);
}

tw_status sql_execute(catalog *c, const char *sql, tw_error *error)
{
    return c->engine->execute(c, sql, error);
}

void sql_record(catalog *c, query q, arguments given)
{
    bool is_replica = c->generation > 0;
    INVARIANT(c->writing);
    /* The log must get every change to a replica, or the nodes would differ. */
    INVARIANT(!is_replica || q < LOGGED_COUNT);
    if (is_replica && c->changed) {
        buffer_put_varint(&c->recorded, q);
        buffer_put_varint(&c->recorded, (uint64_t)given.number);
        for (size_t i = 0; i < COUNT_OF(given.strings); i++) {
            buffer_put_slice(&c->recorded, given.strings[i]);
        }
        buffer_put_varint(&c->recorded, (uint64_t)given.value);
    }
}

tw_status sql_change(catalog *c, query q, arguments given, tw_error *error)
{
    TRY(sql_run(c, q, given, NULL, NULL, error));
    sql_record(c, q, given);
    return TW_OK;
}

slice sql_column(const result_row *row, int column)
{
    if (!row->statement) {
        return row->strings[column];
    }
    sqlite3_value *value = sqlite3_column_value(row->statement, column);
    const char *data = sqlite3_value_blob(value);
    return (slice){data ? data : "", (size_t)sqlite3_value_bytes(value)};
}

int64_t sql_number(const result_row *row, int column)
{
    return row->statement ? sqlite3_column_int64(row->statement, column) : row->numbers[column];
}

tw_status sql_read_numbers(void *context, const result_row *row, bool *more, tw_error *error)
{
    int count = row->statement ? sqlite3_column_count(row->statement) : row->number_count;
    for (int i = 0; i < count; i++) {
        ((int64_t *)context)[i] = sql_number(row, i);
    }
    return TW_OK;
}
