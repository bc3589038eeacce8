/* Reading the catalog on a thread that must not wait for the disk or for a lock.
 *
 * A view keeps one transaction open across many lookups, which halves their cost, and starts a new
 * one whenever any process has committed. So a lookup sees every write acknowledged before it. */
#pragma once

#include "store/store.h"

/* For one thread. */
typedef struct view {
    const tw_store *store;
    catalog *catalog;                /* NULL after a failure to open it anew */
    const _Atomic uint32_t *counter; /* or NULL */
    uint32_t seen;
    bool open;
} view;

/* Changes how SQLite reads in the whole process, so it is for a program, not a library. Call it
 * before anything else uses SQLite. */
void view_prepare_process(void);

/* From now on, what SQLite would read from the disk on this thread fails instead. */
void view_prepare_thread(void);

tw_status view_open(view *v, const tw_store *store, tw_error *error);

/* Whatever fails on the catalog that this gives may only have been cold: call view_rest, and try
 * again on a thread that may wait. */
tw_status view_catalog(view *v, catalog **c);

/* Ends the transaction. Call it before sleeping, so that the WAL can start over. */
void view_rest(view *v);

/* Does so if there has been a commit since it began. */
void view_rest_if_stale(view *v);

void view_close(view *v);
