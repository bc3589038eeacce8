#include "feed/cursor_pool.h"

#include <inttypes.h>
#include <stdlib.h>

void cursor_pool_init(cursor_pool *pool, const projection *p, uint64_t budget_bytes)
{
    *pool = (cursor_pool){p, budget_bytes / 8 * 3, budget_bytes / 2, PTHREAD_MUTEX_INITIALIZER,
                          PTHREAD_COND_INITIALIZER};
}

shared_cursor *shared_cursor_new(cursor_pool *pool, uint64_t group)
{
    shared_cursor *c = calloc(1, sizeof *c);
    if (c) {
        c->cursor.projection = pool->projection;
        c->cursor.bytes_max = pool->single_bytes;
        c->pool = pool;
        c->references = 1;
        c->group = group;
    }
    return c;
}

/* ---- With the mutex held ---- */

static void set_idle(shared_cursor *c, bool is_idle)
{
    if (is_idle && !c->is_idle) {
        LIST_INSERT_HEAD(&c->pool->idle, c, idle_link);
        c->pool->idle_bytes += c->bytes;
    } else if (!is_idle && c->is_idle) {
        LIST_REMOVE(c, idle_link);
        c->pool->idle_bytes -= c->bytes;
    }
    c->is_idle = is_idle;
}

static void set_room(shared_cursor *c, uint64_t bytes)
{
    c->pool->used_bytes += bytes - c->bytes;
    c->bytes = bytes;
    pthread_cond_broadcast(&c->pool->changed);
}

/* Strands take their turns in a circle, so the latest idle cursor is the last to be needed. */
static void take_room(shared_cursor *c, uint64_t bytes)
{
    cursor_pool *pool = c->pool;
    set_room(c, 0);
    while (pool->used_bytes > 0 && pool->used_bytes + bytes > pool->shared_bytes) {
        shared_cursor *latest = LIST_FIRST(&pool->idle);
        if (latest && pool->used_bytes == pool->idle_bytes) {
            set_idle(latest, false);
            row_cursor_close(&latest->cursor);
            set_room(latest, 0);
        } else {
            pthread_cond_wait(&pool->changed, &pool->mutex);
        }
    }
    set_room(c, bytes);
}

/* ---- Turns ---- */

void shared_cursor_release(shared_cursor *c)
{
    if (!c || --c->references > 0) {
        return;
    }
    cursor_pool *pool = c->pool;
    pthread_mutex_lock(&pool->mutex);
    set_idle(c, false);
    pthread_mutex_unlock(&pool->mutex);
    row_cursor_close(&c->cursor);
    pthread_mutex_lock(&pool->mutex);
    set_room(c, 0);
    pthread_mutex_unlock(&pool->mutex);
    free(c);
}

void shared_cursor_begin_turn(shared_cursor *c, uint64_t ticket)
{
    pthread_mutex_lock(&c->pool->mutex);
    c->waiting++;
    while (c->turn != ticket) {
        pthread_cond_wait(&c->pool->changed, &c->pool->mutex);
    }
    c->waiting--;
    set_idle(c, false);
    pthread_mutex_unlock(&c->pool->mutex);
}

static tw_status admit(shared_cursor *c, uint64_t row, host_reader *reader, interrupter stop,
                       tw_error *error)
{
    cursor_pool *pool = c->pool;
    uint64_t bytes = 0;
    TRY(row_cursor_measure(&c->cursor, row, reader, stop, &bytes, error));
    if (bytes > pool->single_bytes) {
        error_set(error, TW_NO_MEMORY,
                  "decoding this row group takes about %" PRIu64
                  " MiB, which is too much for the memory budget; raise that to %" PRIu64
                  " MiB, read fewer fields, or write the file in smaller row groups",
                  divide_up(bytes, MIB), 3 * divide_up(bytes, MIB));
        return table_blame(pool->projection->source->table, row, TW_NO_MEMORY, error);
    }
    pthread_mutex_lock(&pool->mutex);
    take_room(c, bytes);
    pthread_mutex_unlock(&pool->mutex);
    return TW_OK;
}

tw_status shared_cursor_seek(shared_cursor *c, uint64_t row, host_reader *reader, interrupter stop,
                             tw_error *error)
{
    if (!row_cursor_reaches(&c->cursor, row)) {
        TRY(admit(c, row, reader, stop, error));
    }
    return row_cursor_seek(&c->cursor, row, reader, stop, error);
}

void shared_cursor_end_turn(shared_cursor *c)
{
    const row_cursor *own = &c->cursor;
    pthread_mutex_lock(&c->pool->mutex);
    c->turn++;
    /* Once the format is closed, only the last chunk is left. */
    uint64_t chunk_bytes = own->current ? rows_bytes(own->current) : 0;
    set_room(c, own->state ? c->bytes : MIN(c->bytes, chunk_bytes));
    set_idle(c, c->bytes > 0 && c->waiting == 0 && c->references > 1);
    pthread_mutex_unlock(&c->pool->mutex);
    shared_cursor_release(c);
}
