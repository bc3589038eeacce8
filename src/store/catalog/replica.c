#include "store/catalog/replica.h"

#include "store/catalog/sql.h"

#include <stdio.h>

static const char tables[] =
    "CREATE TABLE facts(id INTEGER PRIMARY KEY, text BLOB NOT NULL, number INTEGER NOT NULL);"
    "CREATE TABLE placed(id INTEGER PRIMARY KEY, size INTEGER NOT NULL, died_s INTEGER NOT NULL);"
    /* Until the log says otherwise, so that an older program can share the cache. */
    "PRAGMA user_version = 1;";

tw_status catalog_create_shared(catalog *c, tw_error *error)
{
    int version = 0;
    TRY(catalog_version(c, &version, error));
    if (version > 0) {
        return TW_OK;
    }
    tw_status status = catalog_begin_create(c, error);
    return catalog_end(c, status == TW_OK ? sql_execute(c, tables, error) : status, error);
}

tw_status catalog_use_as_copy(catalog *c, unsigned generation, tw_error *error)
{
    c->generation = generation;
    return sql_execute(c, "PRAGMA synchronous = NORMAL", error);
}

unsigned catalog_generation(const catalog *c)
{
    return c->generation;
}

bool catalog_is_damaged(const catalog *c)
{
    return c->damaged;
}

typedef struct fact_value {
    int64_t number;
    buffer *text;
} fact_value;

static tw_status read_fact(void *context, const result_row *row, bool *more, tw_error *error)
{
    fact_value *value = context;
    value->number = sql_number(row, 0);
    if (value->text) {
        buffer_add(value->text, sql_column(row, 1));
    }
    return value->text && value->text->failed ? fail_memory(error) : TW_OK;
}

tw_status catalog_fact(catalog *c, fact which, int64_t *number, buffer *text, tw_error *error)
{
    fact_value value = {0, text};
    if (text) {
        buffer_clear(text);
    }
    tw_status status = sql_run(c, GET_FACT, (arguments){.number = which}, read_fact, &value, error);
    *number = value.number;
    return status;
}

tw_status catalog_set_fact(catalog *c, fact which, int64_t number, slice text, tw_error *error)
{
    return sql_change(c, SET_FACT, (arguments){which, {text}, number}, error);
}

tw_status catalog_set_position(catalog *c, int64_t position, slice nonce, size_t entry_bytes,
                               tw_error *error)
{
    int64_t bytes = 0;
    TRY(catalog_fact(c, FACT_LOG_BYTES, &bytes, NULL, error));
    arguments total = {FACT_LOG_BYTES, .value = bytes + (int64_t)entry_bytes};
    TRY(sql_run(c, SET_FACT, total, NULL, NULL, error));
    return sql_run(c, SET_FACT, (arguments){FACT_POSITION, {nonce}, position}, NULL, NULL, error);
}

tw_status catalog_add_remote(catalog *c, uint32_t id, uint32_t size, bool *added, tw_error *error)
{
    TRY(sql_change(c, ADD_REMOTE, (arguments){id, .value = size}, error));
    *added = c->changed;
    return TW_OK;
}

tw_status catalog_mark_dead(catalog *c, uint32_t id, int64_t now_s, tw_error *error)
{
    return sql_change(c, MARK_DEAD, (arguments){id, .value = now_s}, error);
}

tw_status catalog_drop_remote(catalog *c, uint32_t id, tw_error *error)
{
    return sql_change(c, DROP_REMOTE, (arguments){.number = id}, error);
}

static tw_status read_remote(void *context, const result_row *row, bool *more, tw_error *error)
{
    segment_row p = {(uint32_t)sql_number(row, 0), (uint32_t)sql_number(row, 1),
                     sql_number(row, 2)};
    buffer_append(context, &p, sizeof p);
    return ((buffer *)context)->failed ? fail_memory(error) : TW_OK;
}

tw_status catalog_remote_segments(catalog *c, uint32_t first, uint32_t last, buffer *found,
                                  tw_error *error)
{
    return sql_run(c, REMOTE_SEGMENTS, (arguments){first, .value = last}, read_remote, found,
                   error);
}

tw_status catalog_unbroken_s(catalog *c, int64_t *seconds, tw_error *error)
{
    *seconds = INT64_MAX;
    return sql_run(c, RUN_SECONDS, (arguments){0}, sql_read_numbers, seconds, error);
}

tw_status catalog_stop_recording(catalog *c, slice *changes, tw_error *error)
{
    c->writing = false;
    *changes = buffer_slice(&c->recorded);
    return c->recorded.failed ? fail_memory(error) : TW_OK;
}

tw_status catalog_replay(catalog *c, slice changes, tw_error *error)
{
    for (cursor from = {changes, false}; from.rest.size > 0;) {
        uint64_t q = cursor_varint(&from);
        arguments given = {.number = (int64_t)cursor_varint(&from)};
        for (size_t i = 0; i < COUNT_OF(given.strings); i++) {
            given.strings[i] = cursor_slice(&from);
        }
        given.value = (int64_t)cursor_varint(&from);
        if (from.failed || q >= LOGGED_COUNT) {
            return fail(error, TW_UNSUPPORTED,
                        "it holds a change that this Tensorwell does not know");
        }
        TRY(sql_run(c, (query)q, given, NULL, NULL, error));
        /* Only what changed something was logged. */
        if (!c->changed) {
            c->damaged = true;
            return fail(error, TW_CORRUPT, "it does not fit this node's copy of the catalog");
        }
    }
    return TW_OK;
}

tw_status catalog_copy_to(catalog *c, const char *folder, tw_error *error)
{
    char path[PATH_MAX + sizeof CATALOG_NAME];
    snprintf(path, sizeof path, "%s/" CATALOG_NAME, folder);
    return sql_run(c, COPY, (arguments){0, {slice_of(path)}}, NULL, NULL, error);
}

tw_status catalog_advance_to(catalog *c, catalog *watcher, catalog *from, tw_error *error)
{
    int64_t ours = 0;
    int64_t theirs = 0;
    TRY(catalog_version(from, &(int){0}, error));
    TRY(catalog_fact(from, FACT_POSITION, &theirs, NULL, error));
    sqlite3_backup *copying = sqlite3_backup_init(c->db, "main", from->db, "main");
    if (!copying) {
        return sql_fail(c, error);
    }
    /* A step of no pages takes the lock, so that the position cannot move while it is compared. */
    int result = sqlite3_backup_step(copying, 0);
    tw_status status =
        result == SQLITE_OK ? catalog_fact(watcher, FACT_POSITION, &ours, NULL, error) : TW_OK;
    if (result == SQLITE_OK && status == TW_OK) {
        result = ours < theirs ? sqlite3_backup_step(copying, -1) : SQLITE_DONE;
    }
    sqlite3_backup_finish(copying);
    TRY(status);
    return result == SQLITE_DONE ? TW_OK
                                 : fail(error, TW_IO, "%s: %s", c->path, sqlite3_errstr(result));
}
