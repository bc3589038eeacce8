#include "store/catalog/sql.h"

#include "base/clock.h"
#include "base/interrupt.h"
#include "store/catalog/reserve.h"
#include "store/locks.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define APPLICATION_ID 1415004995 /* "TWCC" */
#define BUSY_PAUSE_MAX_NS (100 * NS_PER_MS)
#define CHECKPOINT_PAGES 8192
#define CHECKPOINT_TIMEOUT_MS 50
/* From SQLite's description of the WAL's index, whose header holds the counter as iChange. */
#define WAL_INDEX_REGION_BYTES 32768
#define WAL_INDEX_COUNTER 2
#define SKIPPED_IDS_MIN (1 << 20)
#define SKIPPED_IDS_SPREAD (1 << 24)
#define STEPS_PER_POLL 10000
#define TEXT_OF(value) #value
#define NUMBER(value) TEXT_OF(value)
#define SET_ID "PRAGMA application_id = " NUMBER(APPLICATION_ID) ";"
#define SET_VERSION "PRAGMA user_version = " NUMBER(CATALOG_VERSION) ";"
#define REPAIR_ADVICE "run `tensorwell check --repair`"

/* In one transaction, which it leaves open. */
static const char schema[] =
    "PRAGMA journal_mode = WAL;"
    "BEGIN IMMEDIATE;"
    "CREATE TABLE buckets(id INTEGER PRIMARY KEY, name BLOB NOT NULL UNIQUE,"
    " created_ns INTEGER NOT NULL);"
    "CREATE TABLE objects(bucket INTEGER NOT NULL, key BLOB NOT NULL, record BLOB NOT NULL,"
    " PRIMARY KEY(bucket, key)) WITHOUT ROWID;"
    "CREATE TABLE segments(id INTEGER PRIMARY KEY AUTOINCREMENT);" SET_ID SET_VERSION;

static const char *const queries[QUERY_COUNT] = {
    [BEGIN_READ] = "BEGIN",
    [BEGIN_WRITE] = "BEGIN IMMEDIATE",
    [COMMIT] = "COMMIT",
    [USER_VERSION] = "PRAGMA user_version",
    [VERSION] = ("SELECT *, EXISTS(SELECT 1 FROM sqlite_schema)"
                 " FROM pragma_user_version, pragma_application_id"),
    [INTEGRITY] = ("SELECT * FROM pragma_integrity_check UNION ALL SELECT 'an object is in no"
                   " bucket' FROM objects WHERE bucket NOT IN (SELECT id FROM buckets)"),
    [FIND_BUCKET] = "SELECT id, created_ns FROM buckets WHERE name = ?2",
    [ADD_BUCKET] = "INSERT OR IGNORE INTO buckets(created_ns, name) VALUES(?1, ?2)",
    [DROP_BUCKET] = ("DELETE FROM buckets WHERE name = ?2"
                     " AND NOT EXISTS(SELECT 1 FROM objects WHERE bucket = buckets.id)"),
    [BUCKETS] = "SELECT name, id, created_ns FROM buckets ORDER BY name",
    [PUT] = "REPLACE INTO objects VALUES(?1, ?2, ?3)",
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
    [PLACE] = "INSERT OR IGNORE INTO placed VALUES(?1, ?5, 0)",
    [BURY] = "UPDATE placed SET died_s = ?5 WHERE id = ?1 AND died_s = 0",
    [UNPLACE] = "DELETE FROM placed WHERE id = ?1",
    [PLACED] = "SELECT id, size, died_s FROM placed WHERE id BETWEEN ?1 AND ?5 ORDER BY id",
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

tw_status sql_execute(catalog *c, const char *sql, tw_error *error)
{
    return sqlite3_exec(c->db, sql, NULL, NULL, NULL) == SQLITE_OK ? TW_OK : sql_fail(c, error);
}

tw_status sql_run(catalog *c, query q, arguments given, row_fn *visit, void *context,
                  tw_error *error)
{
    if (!c->statements[q] && sqlite3_prepare_v3(c->db, queries[q], -1, SQLITE_PREPARE_PERSISTENT,
                                                &c->statements[q], NULL) != SQLITE_OK) {
        return sql_fail(c, error);
    }
    sqlite3_stmt *statement = c->statements[q];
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
            status = visit(context, statement, &more, error);
        } else {
            status = result == SQLITE_DONE ? TW_OK : sql_fail(c, error);
            more = false;
        }
    }
    sqlite3_reset(statement);
    if (c->recording && q < LOGGED_COUNT && status == TW_OK && sqlite3_changes(c->db) > 0) {
        sql_record(c, q, &given);
    }
    return status;
}

slice sql_column(sqlite3_stmt *row, int column)
{
    sqlite3_value *value = sqlite3_column_value(row, column);
    const char *data = sqlite3_value_blob(value);
    return (slice){data ? data : "", (size_t)sqlite3_value_bytes(value)};
}

/* Reads the row's columns into an array of int64_t. */
static tw_status read_numbers(void *context, sqlite3_stmt *row, bool *more, tw_error *error)
{
    for (int i = 0; i < sqlite3_column_count(row); i++) {
        ((int64_t *)context)[i] = sqlite3_column_int64(row, i);
    }
    return TW_OK;
}

/* WAL mode needs its two side files. We keep them, so that a read-only mount has them; a copy
 * without them, where they cannot be made, has no writer and is read as it lies. */
static bool is_frozen(const char *folder, const char *path)
{
    char log[PATH_MAX + 8];
    snprintf(log, sizeof log, "%s-wal", path);
    return access(folder, W_OK) != 0 && access(log, F_OK) != 0 && errno == ENOENT;
}

static tw_status connect_to(catalog *c, const char *folder, bool write, tw_error *error)
{
    sqlite3_str *text = sqlite3_str_new(NULL);
    sqlite3_str_appendall(text, "file:");
    for (const char *at = c->path; *at; at++) {
        sqlite3_str_appendf(text, "%%%02x", (uint8_t)*at);
    }
    sqlite3_str_appendall(text, !write && is_frozen(folder, c->path) ? "?immutable=1" : "");
    char *uri = sqlite3_str_finish(text);
    if (!uri) {
        return fail_memory(error);
    }
    /* SQLite falls back to reading where it may not write. */
    int flags = SQLITE_OPEN_READWRITE | SQLITE_OPEN_URI | SQLITE_OPEN_NOMUTEX;
    int result = sqlite3_open_v2(uri, &c->db, flags | (write ? SQLITE_OPEN_CREATE : 0), NULL);
    sqlite3_free(uri);
    if (result != SQLITE_OK) {
        return sql_fail(c, error);
    }
    int keep = 1;
    sqlite3_file_control(c->db, "main", SQLITE_FCNTL_PERSIST_WAL, &keep);
    catalog_set_timeout(c, CATALOG_TIMEOUT_MS);
    return sql_execute(c,
                       "PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 67108864;"
                       "PRAGMA secure_delete = OFF",
                       error);
}

tw_status catalog_open(const char *folder, bool write, catalog **opened, tw_error *error)
{
    catalog *c = calloc(1, sizeof *c);
    if (!c) {
        return fail_memory(error);
    }
    snprintf(c->path, sizeof c->path, "%s/" CATALOG_NAME, folder);
    database_register(&c->registered, c->path);
    snprintf(c->folder, sizeof c->folder, "%s", folder);
    reserve_spend_if_tight(folder);
    tw_status status = connect_to(c, folder, write, error);
    if (status != TW_OK) {
        catalog_close(c);
        c = NULL;
    }
    *opened = c;
    return status;
}

void catalog_close(catalog *c)
{
    if (c && !database_is_inherited(&c->registered)) {
        for (size_t i = 0; i < QUERY_COUNT; i++) {
            sqlite3_finalize(c->statements[i]);
        }
        sqlite3_close(c->db);
        database_unregister(&c->registered);
        reserve_take_back(c->folder);
        buffer_free(&c->record);
        buffer_free(&c->recorded);
        free(c);
    }
}

tw_status catalog_version(catalog *c, int *version, tw_error *error)
{
    int64_t found[3] = {0};
    TRY(sql_run(c, VERSION, (arguments){0}, read_numbers, found, error));
    *version = (int)found[0];
    bool blank = !found[0] && !found[1] && !found[2];
    if (!blank && (found[1] != APPLICATION_ID || *version < 1)) {
        return fail(error, TW_UNSUPPORTED, "%s: this database is not a Tensorwell catalog",
                    c->path);
    }
    if (*version > CATALOG_VERSION) {
        return fail(error, TW_UNSUPPORTED,
                    "%s: a newer Tensorwell wrote this store (format version %d; this one reads up "
                    "to %d); upgrade Tensorwell",
                    c->path, *version, CATALOG_VERSION);
    }
    return TW_OK;
}

tw_status catalog_begin_create(catalog *c, tw_error *error)
{
    return sql_execute(c, schema, error);
}

/* The WAL starts over only at a moment when no reader uses it, which a server's overlapping
 * readers might never leave. So this waits for them, but not for a long one. */
static void restart_wal(catalog *c)
{
    sqlite3_busy_timeout(c->db, CHECKPOINT_TIMEOUT_MS);
    sqlite3_wal_checkpoint_v2(c->db, "main", SQLITE_CHECKPOINT_RESTART, NULL, NULL);
    catalog_set_timeout(c, c->timeout_ms);
}

tw_status catalog_begin(catalog *c, bool write, tw_error *error)
{
    if (write && reserve_spend_if_tight(c->folder)) {
        restart_wal(c);
    }
    TRY(sql_run(c, write ? BEGIN_WRITE : BEGIN_READ, (arguments){0}, NULL, NULL, error));
    /* A newer program may have migrated the store since this one opened it. */
    int64_t found = 0;
    tw_status status = sql_run(c, USER_VERSION, (arguments){0}, read_numbers, &found, error);
    if (status == TW_OK && found != CATALOG_VERSION) {
        status = catalog_version(c, &(int){0}, error);
    }
    return status == TW_OK ? TW_OK : catalog_end(c, status, error);
}

tw_status catalog_end(catalog *c, tw_status status, tw_error *error)
{
    c->latest[0].id = c->latest[1].id = 0;
    if (status == TW_OK) {
        status = sql_run(c, COMMIT, (arguments){0}, NULL, NULL, error);
    }
    if (catalog_in_transaction(c)) {
        sql_execute(c, "ROLLBACK", NULL);
    }
    return status;
}

tw_status catalog_touch(catalog *c, tw_error *error)
{
    return sql_execute(c, SET_VERSION, error);
}

bool catalog_in_transaction(const catalog *c)
{
    return !sqlite3_get_autocommit(c->db);
}

/* SQLite's own handler cannot be interrupted. A short wait is not, as it may be for clean-up. */
static int wait_for_lock(void *context, int tries)
{
    catalog *c = context;
    if (tries == 0) {
        c->waiting_ns = monotonic_ns();
    }
    int64_t waited_ns = monotonic_ns() - c->waiting_ns;
    if (waited_ns >= c->timeout_ms * NS_PER_MS ||
        (waited_ns > INTERRUPT_GRACE_NS && interrupt_is_asked())) {
        return false;
    }
    sleep_ns(MIN(NS_PER_MS << MIN(tries, 8), BUSY_PAUSE_MAX_NS));
    return true;
}

void catalog_set_timeout(catalog *c, int timeout_ms)
{
    c->timeout_ms = timeout_ms;
    sqlite3_busy_handler(c->db, wait_for_lock, c);
}

static int checkpoint(void *context, sqlite3 *db, const char *name, int pages)
{
    catalog *c = context;
    c->checkpoint_at = MIN(c->checkpoint_at, pages + CHECKPOINT_PAGES);
    if (pages >= c->checkpoint_at) {
        restart_wal(c);
        c->checkpoint_at = pages + CHECKPOINT_PAGES;
    }
    return SQLITE_OK;
}

tw_status catalog_tune_for_writes(catalog *c, tw_error *error)
{
    c->checkpoint_at = CHECKPOINT_PAGES;
    sqlite3_wal_hook(c->db, checkpoint, c);
    return sql_execute(c, "PRAGMA cache_size = -8192", error);
}

const _Atomic uint32_t *catalog_commit_counter(catalog *c)
{
    sqlite3_file *file = NULL;
    volatile void *index = NULL;
    sqlite3_file_control(c->db, "main", SQLITE_FCNTL_FILE_POINTER, (void *)&file);
    if (sqlite3_uri_boolean(sqlite3_db_filename(c->db, "main"), "immutable", 0) ||
        file->pMethods->xShmMap(file, 0, WAL_INDEX_REGION_BYTES, 0, &index) != SQLITE_OK ||
        !index) {
        return NULL;
    }
    return (const _Atomic uint32_t *)index + WAL_INDEX_COUNTER;
}

static tw_status read_integrity(void *context, sqlite3_stmt *row, bool *more, tw_error *error)
{
    slice verdict = sql_column(row, 0);
    if (!slice_equal(verdict, slice_of("ok"))) {
        return fail(error, TW_CORRUPT, "%s: %.*s; " REPAIR_ADVICE, ((catalog *)context)->path,
                    SLICE_ARG(verdict));
    }
    return TW_OK;
}

static int is_cancelled(void *context)
{
    return task_is_cancelled(context);
}

tw_status catalog_check(catalog *c, task *t, tw_error *error)
{
    sqlite3_progress_handler(c->db, STEPS_PER_POLL, is_cancelled, t);
    tw_status status = sql_run(c, INTEGRITY, (arguments){0}, read_integrity, c, error);
    sqlite3_progress_handler(c->db, 0, NULL, NULL);
    return status;
}

tw_status catalog_bucket(catalog *c, slice name, bucket_info *bucket, tw_error *error)
{
    bucket_info *latest = &c->latest[slice_is(name, SYSTEM_BUCKET)];
    if (latest->id == 0 || !slice_is(name, latest->name)) {
        int64_t found[2] = {0};
        TRY(sql_run(c, FIND_BUCKET, (arguments){0, {name}}, read_numbers, found, error));
        if (found[0] == 0) {
            return fail(error, TW_NOT_FOUND,
                        "tw://%.*s: no such bucket; `tensorwell ls` lists them", SLICE_ARG(name));
        }
        *latest = (bucket_info){.id = found[0], .created_ns = found[1]};
        memcpy(latest->name, name.data, MIN(name.size, BUCKET_MAX_BYTES));
    }
    *bucket = *latest;
    return TW_OK;
}

tw_status catalog_look_for_bucket(catalog *c, slice name, bucket_info *bucket, tw_error *error)
{
    tw_error cause;
    *bucket = (bucket_info){0};
    tw_status status = catalog_bucket(c, name, bucket, &cause);
    return status == TW_OK || status == TW_NOT_FOUND ? TW_OK : error_copy(error, &cause);
}

tw_status catalog_find_bucket(catalog *c, slice name, int64_t *id, tw_error *error)
{
    bucket_info bucket = {0};
    tw_status status = catalog_bucket(c, name, &bucket, error);
    *id = bucket.id;
    return status;
}

tw_status catalog_ensure_bucket(catalog *c, slice name, int64_t *id, tw_error *error)
{
    TRY(sql_run(c, ADD_BUCKET, (arguments){clock_ns(CLOCK_REALTIME), {name}}, NULL, NULL, error));
    return catalog_find_bucket(c, name, id, error);
}

tw_status catalog_drop_bucket_if_empty(catalog *c, slice name, tw_error *error)
{
    c->latest[0].id = c->latest[1].id = 0;
    return sql_run(c, DROP_BUCKET, (arguments){0, {name}}, NULL, NULL, error);
}

static tw_status read_bucket(void *context, sqlite3_stmt *row, bool *more, tw_error *error)
{
    bucket_info *bucket = BUFFER_PUSH(context, bucket_info);
    if (!bucket) {
        return fail_memory(error);
    }
    slice name = sql_column(row, 0);
    snprintf(bucket->name, sizeof bucket->name, "%.*s", SLICE_ARG(name));
    bucket->id = sqlite3_column_int64(row, 1);
    bucket->created_ns = sqlite3_column_int64(row, 2);
    return TW_OK;
}

tw_status catalog_buckets(catalog *c, buffer *buckets, tw_error *error)
{
    return sql_run(c, BUCKETS, (arguments){0}, read_bucket, buckets, error);
}

tw_status catalog_put(catalog *c, int64_t bucket, slice key, slice record, tw_error *error)
{
    return sql_run(c, PUT, (arguments){bucket, {key, record}}, NULL, NULL, error);
}

tw_status catalog_replace(catalog *c, int64_t bucket, slice key, slice record, slice expected,
                          tw_error *error)
{
    return sql_run(c, REPLACE, (arguments){bucket, {key, expected, record}}, NULL, NULL, error);
}

tw_status catalog_delete(catalog *c, int64_t bucket, slice key, slice expected, tw_error *error)
{
    return sql_run(c, DELETE, (arguments){bucket, {key, expected}}, NULL, NULL, error);
}

key_range key_range_of(slice prefix, bool exact, int64_t limit, char end[KEY_MAX_BYTES + 2])
{
    /* Neither byte occurs in a key. */
    memcpy(end, prefix.data, prefix.size);
    end[prefix.size] = exact ? '\0' : '\xff';
    return (key_range){prefix, {end, prefix.size + 1}, limit};
}

typedef struct scan {
    rows found;
    int64_t limit;
} scan;

static tw_status read_row(void *context, sqlite3_stmt *row, bool *more, tw_error *error)
{
    scan *s = context;
    slice key = sql_column(row, 0);
    s->found.last_at = s->found.data.size;
    buffer_put_slice(&s->found.data, (slice){key.data, MIN(key.size, KEY_MAX_BYTES)});
    buffer_put_slice(&s->found.data, sql_column(row, 1));
    *more = ++s->found.count < s->limit;
    return s->found.data.failed ? fail_memory(error) : TW_OK;
}

tw_status catalog_scan(catalog *c, int64_t bucket, key_range range, rows *found, tw_error *error)
{
    scan s = {{.data = found->data}, range.limit};
    buffer_clear(&s.found.data);
    tw_status status =
        sql_run(c, SCAN, (arguments){bucket, {range.first, range.end}}, read_row, &s, error);
    *found = s.found;
    return status;
}

static tw_status decode_row(slice key, slice record, object *o, tw_error *error)
{
    if (!object_decode(key, record, o)) {
        return fail(error, TW_CORRUPT,
                    "the catalog's row for the key %.*s is damaged; " REPAIR_ADVICE,
                    SLICE_ARG(key));
    }
    return TW_OK;
}

tw_status rows_next(cursor *from, object *o, tw_error *error)
{
    slice key = cursor_slice(from);
    return decode_row(key, cursor_slice(from), o, error);
}

tw_status rows_visit(const rows *found, object_fn *visit, void *context, tw_error *error)
{
    for (cursor c = {buffer_slice(&found->data), false}; c.rest.size > 0;) {
        object o;
        TRY(rows_next(&c, &o, error));
        TRY(visit(context, &o, error));
    }
    return TW_OK;
}

slice rows_last_key(const rows *found)
{
    return cursor_slice(&(cursor){slice_from(buffer_slice(&found->data), found->last_at), false});
}

static tw_status read_record(void *context, sqlite3_stmt *row, bool *more, tw_error *error)
{
    buffer *record = context;
    /* The first byte marks that there is a row, however damaged. */
    buffer_add_byte(record, 0);
    buffer_add(record, sql_column(row, 0));
    *more = false;
    return record->failed ? fail_memory(error) : TW_OK;
}

tw_status catalog_find(catalog *c, int64_t bucket, slice key, object *o, bool *found,
                       tw_error *error)
{
    buffer_clear(&c->record);
    TRY(sql_run(c, GET, (arguments){bucket, {key}}, read_record, &c->record, error));
    *found = c->record.size > 0;
    tw_status status =
        *found ? decode_row(key, slice_from(buffer_slice(&c->record), 1), o, error) : TW_OK;
    c->damaged |= status != TW_OK;
    return status;
}

tw_status catalog_find_url(catalog *c, url name, object *o, bool *found, tw_error *error)
{
    bucket_info bucket;
    TRY(catalog_look_for_bucket(c, name.bucket, &bucket, error));
    return catalog_find(c, bucket.id, name.key, o, found, error);
}

tw_status catalog_get(catalog *c, int64_t bucket, slice key, object_fn *visit, void *context,
                      tw_error *error)
{
    object o;
    bool found = false;
    TRY(catalog_find(c, bucket, key, &o, &found, error));
    return found ? visit(context, &o, error) : TW_OK;
}

tw_status catalog_add_segment(catalog *c, uint32_t *id, tw_error *error)
{
    TRY(sql_run(c, ADD_SEGMENT, (arguments){.number = *id}, NULL, NULL, error));
    int64_t added = sqlite3_last_insert_rowid(c->db);
    if (added >= UINT32_MAX) {
        return fail(error, TW_NO_SPACE, "%s: the store has used up its segment ids", c->path);
    }
    *id = (uint32_t)added;
    return TW_OK;
}

tw_status catalog_drop_segment(catalog *c, uint32_t id, tw_error *error)
{
    return sql_run(c, DROP_SEGMENT, (arguments){.number = id}, NULL, NULL, error);
}

tw_status catalog_skip_segment_ids(catalog *c, uint32_t last_seen, tw_error *error)
{
    uint64_t gap = SKIPPED_IDS_MIN + mix64((uint64_t)clock_ns(CLOCK_REALTIME)) % SKIPPED_IDS_SPREAD;
    /* Never more than half of the ids that are left. SQLite remembers the largest that it saw. */
    uint32_t id = last_seen + 1 + (uint32_t)MIN(gap, (UINT32_MAX - last_seen) / 2);
    TRY(catalog_add_segment(c, &id, error));
    return catalog_drop_segment(c, id, error);
}

static tw_status read_segment(void *context, sqlite3_stmt *row, bool *more, tw_error *error)
{
    uint32_t id = (uint32_t)sqlite3_column_int64(row, 0);
    buffer_append(context, &id, sizeof id);
    return ((buffer *)context)->failed ? fail_memory(error) : TW_OK;
}

tw_status catalog_segments(catalog *c, buffer *ids, tw_error *error)
{
    return sql_run(c, SEGMENTS, (arguments){0}, read_segment, ids, error);
}
