/* Reads one row group forwards, a chunk at a time. It may pass from one thread to another. */
#pragma once

#include "feed/scan/projection.h"

/* Start it with the first two fields. It must not move. */
typedef struct row_cursor {
    const projection *projection;
    uint64_t bytes_max;

    rows *current;  /* or NULL */
    uint64_t first; /* its first row, in the table */
    uint64_t end;   /* of its row group */

    tw_file file;
    group_request request;
    void *state;
    char *damage; /* why the rest of the group is skipped, or NULL */
} row_cursor;

/* Whether it can get to a row without opening its group anew. */
static inline bool row_cursor_reaches(const row_cursor *c, uint64_t row)
{
    return c->current && c->first <= row && row < c->end;
}

/* Makes `current` the chunk that holds a row. An error names the file and the row. */
tw_status row_cursor_seek(row_cursor *c, uint64_t row, host_reader *reader, interrupter stop,
                          tw_error *error);

/* Closes the cursor, and tells about how much memory it will hold from a seek to that row on. */
tw_status row_cursor_measure(row_cursor *c, uint64_t row, host_reader *reader, interrupter stop,
                             uint64_t *bytes, tw_error *error);

/* It can be used again afterwards. */
void row_cursor_close(row_cursor *c);
