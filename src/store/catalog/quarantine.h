/* The quarantine: what a repair sets aside in place of deleting it, as rows of the system bucket.
 *
 *     An object's row   has the extents of an object whose bytes were missing or damaged
 *     A segment's row   keeps a segment with bytes that a rebuilt catalog cannot account for
 *
 * Compaction leaves the segments of both as they are. An object's row is *obsolete* once its key
 * has been written again, or its bucket or upload is gone. A delete of its key drops it at once. */
#pragma once

#include "store/catalog/catalog.h"

#define QUARANTINE_PREFIX "quarantine/"
#define QUARANTINE_OBJECTS QUARANTINE_PREFIX "object/"
#define QUARANTINE_SEGMENTS QUARANTINE_PREFIX "segment/"

static inline bool quarantine_is_row(url name)
{
    return slice_is(name.bucket, SYSTEM_BUCKET) &&
           slice_starts_with(name.key, slice_of(QUARANTINE_PREFIX));
}

/* What an object's row says beyond its extents and facts. It points into the row. */
typedef struct quarantined {
    url name;
    int64_t bucket_created_ns;
    slice metadata;
} quarantined;

tw_status quarantine_decode(const object *row, quarantined *q, tw_error *error);

/* These move a row only if it is unchanged since it was read, and restore none that is obsolete. */
tw_status quarantine_add(catalog *c, url name, const object *o, bool *moved, tw_error *error);
tw_status quarantine_restore(catalog *c, const object *row, bool *moved, tw_error *error);

/* Drops an object's or a segment's row, if it is unchanged since it was read. */
tw_status quarantine_drop(catalog *c, const object *row, bool only_obsolete, tw_error *error);

/* For a delete of the key, whether or not it has an object. */
tw_status quarantine_forget(catalog *c, url name, tw_error *error);

/* Finds the row of a key, as catalog_find does. */
tw_status quarantine_find(catalog *c, url name, object *row, bool *found, tw_error *error);

/* False if quarantine_forget would find nothing, for any key. */
tw_status quarantine_has_objects(catalog *c, bool *any, tw_error *error);

/* Adds a segment's row, which notes the size of its file. */
tw_status quarantine_add_segment(catalog *c, uint32_t id, uint64_t file_bytes, tw_error *error);

/* Gives that size. It leaves `*file_bytes` as it is if the segment has no row. */
tw_status quarantine_segment_bytes(catalog *c, uint32_t id, uint64_t *file_bytes, tw_error *error);

/* A number that changes whenever an object enters or leaves the quarantine. A walk through the
 * catalog's pages can miss such an object, so it counts only if this is the same before and after.
 */
tw_status quarantine_moves(catalog *c, uint64_t *count, tw_error *error);
