/* Group commit: the changes of writers that commit at the same time share one transaction. */
#pragma once

#include "store/store.h"

typedef enum change_kind {
    CHANGE_PUT,     /* creates the bucket too */
    CHANGE_REPLACE, /* only if the row still holds `expected` */
    CHANGE_DELETE,  /* from the quarantine too */
    CHANGE_ADD_BUCKET,
    CHANGE_DROP_BUCKET, /* only if it is empty */
    CHANGE_PLACE,       /* `record` lists segments that have reached a shared store's engine */
} change_kind;

typedef struct change {
    change_kind kind;
    url name;
    slice record;
    slice expected;
} change;

void change_encode(buffer *changes, const change *c);

/* Applies encoded changes in order, all or none, and returns once they are durable. */
tw_status commit_changes(tw_store *store, slice changes, tw_error *error);
