/* The rows that a transaction has read or written, in memory and in key order. It is a skip list.
 */
#pragma once

#include "base/buffer.h"

#define WORKSET_LEVELS 12

/* An empty record means that there is no row. One without data is not known, or not changed. */
typedef struct work_row {
    int64_t bucket;
    slice key;
    slice seen;     /* in the database */
    slice written;  /* by this transaction */
    bool relied_on; /* the commit must find `seen` unchanged */
    struct work_row *next[];
} work_row;

/* Starts as zeros. */
typedef struct workset {
    work_row *first[WORKSET_LEVELS];
    uint64_t count;
    buffer blocks; /* of char * */
    char *free;
    size_t free_bytes;
    bool failed; /* memory ran out */
} workset;

/* The first row at or after the key, which may be another bucket's; or NULL. */
work_row *workset_seek(workset *w, int64_t bucket, slice key);

/* Finds the row or adds it. NULL if memory runs out. */
work_row *workset_row(workset *w, int64_t bucket, slice key);

/* A copy that lasts until the set is cleared. It always has data. */
slice workset_keep(workset *w, slice bytes);

void workset_clear(workset *w);

static inline slice work_row_record(const work_row *row)
{
    return row->written.data ? row->written : row->seen;
}
