/* The segment files in a store's folder. */
#pragma once

#include "store/store.h"

#include <sys/stat.h>

/* At most this much of a segment goes to an extent and its entry in a directory. */
static inline uint64_t extent_footprint(const extent *e, slice bucket, const object *o)
{
    uint64_t entry = bucket.size + o->key.size + o->record.size + 8;
    return e->size + extent_table_bytes(e->size) + extent_alignment(e->size) + entry;
}

static inline tw_status segment_open(const tw_store *store, uint32_t id, int *fd, tw_error *error)
{
    return store->backend->segments->open(store, id, fd, error);
}

/* Opens a file that holds a whole segment. Only a sound header of a newer version is refused: the
 * objects have their own checksums. */
tw_status segment_open_whole(const tw_store *store, uint32_t id, int *fd, tw_error *error);

tw_status segment_create_file(const tw_store *store, uint32_t id, int *fd, tw_error *error);

/* `action` is a verb, and `code` an errno. */
tw_status fail_segment(const tw_store *store, uint32_t id, int code, const char *action,
                       tw_error *error);

typedef tw_status directory_fn(void *context, slice bucket, const object *o, tw_error *error);

/* Visits the entries of one directory, but for damaged ones. */
tw_status directory_visit(slice directory, directory_fn *visit, void *context, tw_error *error);

/* Visits the records of every finished frame. Past a damaged directory it goes on, past a damaged
 * header it cannot; either way it ends with TW_CORRUPT. `visit` may be NULL. */
tw_status segment_walk(const tw_store *store, uint32_t id, directory_fn *visit, void *context,
                       tw_error *error);

/* Appends a file_span for the header, and for each frame's header and directory. */
tw_status segment_description_spans(const tw_store *store, uint32_t id, buffer *spans,
                                    tw_error *error);

/* Of the file in the store's folder. TW_NOT_FOUND if there is none, or its drive is missing. */
tw_status segment_stat(const tw_store *store, uint32_t id, struct stat *info, tw_error *error);

/* Appends the id of each segment file, ascending, to an array of uint32_t. */
tw_status store_segment_files(const tw_store *store, buffer *ids, tw_error *error);

/* Replaces the contents of `found` with what the back end's `list` gives. */
tw_status store_list_segments(tw_store *store, buffer *found, uint64_t *being_written,
                              tw_error *error);
