/* What every kind of place does with the items of a run. place.h has the terms. */
#pragma once

#include "copy/place.h"

/* Takes a failure whose message names the item. If it is the item's alone, it becomes a problem of
 * the task, and this returns TW_OK. */
tw_status item_fail(copier *c, item *it, tw_status status, tw_error *error);

/* The same, after it has put the item's address at the source or in a place before the message. */
tw_status item_fail_at_source(copier *c, item *it, tw_status status, tw_error *error);
tw_status item_fail_in(copier *c, const place *p, item *it, tw_status status, tw_error *error);

#define fail_changed_since_copy(error)                                                             \
    fail(error, TW_CHANGED, "it has changed since it was copied, so it stays")

/* Gives up to READ_AHEAD_MAX_BYTES of an item, which hold until the next call. Start at offset 0.
 * After a failure, `failed` says whether it has been reported as the item's alone. */
tw_status item_read(copier *c, item *it, uint64_t offset, size_t size, slice *bytes,
                    tw_error *error);

/* Whether the item's bytes have this ETag: their MD5, or that of their parts of `part_bytes`. It
 * reads them only if the item's own ETag cannot tell. */
tw_status item_has_etag(copier *c, item *it, slice tag, uint64_t part_bytes, bool *same,
                        tw_error *error);

bool etag_is_md5(slice tag);

/* An empty object whose name ends in '/' stands for a folder. */
static inline bool item_is_marker(const item *it)
{
    return it->size == 0 && (it->name.size == 0 || slice_ends_with(it->name, slice_of("/")));
}

/* Leaves the key that the item has in a place with buckets in `key`. */
tw_status item_key_in(const place *p, const item *it, char key[KEY_MAX_BYTES + 1], url *name,
                      tw_error *error);

/* Brings the run's metadata and its small items' bytes into memory. */
tw_status run_load(copier *c, tw_error *error);
