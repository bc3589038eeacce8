#include "store/catalog/connection.h"

#include "base/clock.h"
#include "base/interrupt.h"
#include "base/invariant.h"
#include "store/catalog/reserve.h"
#include "store/catalog/sql.h"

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
#define STEPS_PER_POLL 10000
#define TEXT_OF(value) #value
#define NUMBER(value) TEXT_OF(value)
#define SET_ID "PRAGMA application_id = " NUMBER(APPLICATION_ID) ";"
#define SET_VERSION "PRAGMA user_version = " NUMBER(CATALOG_VERSION) ";"

/* In one transaction, which it leaves open. */
static const char schema[] =
    "PRAGMA journal_mode = WAL;"
    "BEGIN IMMEDIATE;"
    "CREATE TABLE buckets(id INTEGER PRIMARY KEY, name BLOB NOT NULL UNIQUE,"
    " created_ns INTEGER NOT NULL);"
    "CREATE TABLE objects(bucket INTEGER NOT NULL, key BLOB NOT NULL, record BLOB NOT NULL,"
    " PRIMARY KEY(bucket, key)) WITHOUT ROWID;"
    "CREATE TABLE segments(id INTEGER PRIMARY KEY AUTOINCREMENT);" SET_ID SET_VERSION;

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
    return catalog_open_named(folder, CATALOG_NAME, write, opened, error);
}

tw_status catalog_open_named(const char *folder, const char *name, bool write, catalog **opened,
                             tw_error *error)
{
    catalog *c = calloc(1, sizeof *c);
    if (!c) {
        return fail_memory(error);
    }
    snprintf(c->path, sizeof c->path, "%s/%s", folder, name);
    c->engine = &sqlite_engine;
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
        c->engine->close(c);
        buffer_free(&c->record);
        buffer_free(&c->recorded);
        free(c);
    }
}

tw_status catalog_version(catalog *c, int *version, tw_error *error)
{
    int64_t found[3] = {0};
    TRY(sql_run(c, VERSION, (arguments){0}, sql_read_numbers, found, error));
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
    c->writing = true;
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
    if (write && c->db && reserve_spend_if_tight(c->folder)) {
        restart_wal(c);
    }
    TRY(sql_run(c, write ? BEGIN_WRITE : BEGIN_READ, (arguments){0}, NULL, NULL, error));
    c->writing = write;
    if (write) {
        c->ledger = (ledger){0};
    }
    c->stamps = (stamp_notes){0};
    buffer_clear(&c->recorded);
    /* A newer program may have migrated the store since this one opened it. */
    int64_t found = 0;
    tw_status status = sql_run(c, USER_VERSION, (arguments){0}, sql_read_numbers, &found, error);
    if (status == TW_OK && (found < 1 || found > CATALOG_VERSION)) {
        status = catalog_version(c, &(int){0}, error);
    }
    c->version = (int)found;
    /* A replica follows its log's version. */
    if (status == TW_OK && write && c->generation == 0) {
        status = catalog_migrate(c, error);
    }
    return status == TW_OK ? TW_OK : catalog_end(c, status, error);
}

tw_status catalog_end(catalog *c, tw_status status, tw_error *error)
{
    INVARIANT(status != TW_OK || !c->ledger.unsaved);
    c->ledger.unsaved = false;
    c->writing = false;
    c->latest[0].id = c->latest[1].id = 0;
    c->stamps = (stamp_notes){0};
    if (status == TW_OK) {
        status = sql_run(c, COMMIT, (arguments){0}, NULL, NULL, error);
    }
    if (catalog_in_transaction(c)) {
        sql_run(c, ROLLBACK, (arguments){0}, NULL, NULL, NULL);
    }
    return status;
}

tw_status catalog_touch(catalog *c, tw_error *error)
{
    return sql_execute(c, SET_VERSION, error);
}

tw_status catalog_migrate(catalog *c, tw_error *error)
{
    bool is_older = c->version > 0 && c->version < CATALOG_VERSION;
    c->version = is_older ? CATALOG_VERSION : c->version;
    return is_older ? catalog_touch(c, error) : TW_OK;
}

ledger *catalog_ledger(catalog *c)
{
    return &c->ledger;
}

bool catalog_in_transaction(const catalog *c)
{
    return c->engine->in_transaction(c);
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
    if (!c->db) {
        return TW_OK;
    }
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

static tw_status read_integrity(void *context, const result_row *row, bool *more, tw_error *error)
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
    if (!c->db) {
        return TW_OK;
    }
    sqlite3_progress_handler(c->db, STEPS_PER_POLL, is_cancelled, t);
    tw_status status = sql_run(c, INTEGRITY, (arguments){0}, read_integrity, c, error);
    sqlite3_progress_handler(c->db, 0, NULL, NULL);
    return status;
}
