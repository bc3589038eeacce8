/* Copies within a store, which move no bytes: the new row points at the old row's extents. */
#pragma once

#include "store/store.h"

typedef struct object_copy {
    url from; /* it may be in a snapshot */
    url to;
} object_copy;

/* Copies objects with their headers, metadata and tags, in one commit: all of them or none. A few
 * thousand at a time are best. With `move`, the same commit deletes the sources. A source that is
 * missing gives TW_NOT_FOUND. */
tw_status store_copy_objects(tw_store *store, const object_copy *copies, size_t count, bool move,
                             tw_error *error);
