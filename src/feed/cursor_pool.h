/* The open row groups of a loader, which share a part of its memory budget.
 *
 * A load takes its *turn* at a cursor. Before it opens the group, it waits for *room* for all that
 * decoding will hold. Between turns a cursor is *idle*, and keeps its room. If only idle cursors
 * are in the way, one is closed, and its next load decodes the group from its start again. The
 * order has so few strands that this is rare. */
#pragma once

#include "feed/scan/row_cursor.h"

#include <sys/queue.h>

typedef struct shared_cursor {
    row_cursor cursor;
    struct cursor_pool *pool;
    atomic_uint references;

    /* The plans' own. */
    uint64_t group;
    uint64_t last_row;
    uint64_t tickets;

    /* Under the pool's mutex. */
    uint64_t turn;
    unsigned waiting;
    uint64_t bytes; /* its room */
    bool is_idle;
    LIST_ENTRY(shared_cursor) idle_link;
} shared_cursor;

typedef struct cursor_pool {
    const projection *projection;
    uint64_t shared_bytes; /* for all cursors together */
    uint64_t single_bytes; /* for one that is open alone */

    pthread_mutex_t mutex;
    pthread_cond_t changed;
    uint64_t used_bytes;
    uint64_t idle_bytes;
    LIST_HEAD(, shared_cursor) idle; /* the latest first */
} cursor_pool;

/* It must not move afterwards. */
void cursor_pool_init(cursor_pool *pool, const projection *p, uint64_t budget_bytes);

/* It has one reference. NULL if memory runs out. */
shared_cursor *shared_cursor_new(cursor_pool *pool, uint64_t group);
void shared_cursor_release(shared_cursor *c);

void shared_cursor_begin_turn(shared_cursor *c, uint64_t ticket);

/* As row_cursor_seek, within a turn. */
tw_status shared_cursor_seek(shared_cursor *c, uint64_t row, host_reader *reader, interrupter stop,
                             tw_error *error);

/* Releases the load's reference too. */
void shared_cursor_end_turn(shared_cursor *c);
