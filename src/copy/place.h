/* What `cp`, `mv` and `sync` need of each side of a copy, beyond what its source gives.
 *
 * Terms
 *   place   A folder or a prefix, with the operations of its kind.
 *   name    An object's key or path, from its place's folder on.
 *   item    One object on its way, or one that is to be removed.
 *   run     Neighbouring small items that a thread handles together, or one large item.
 *   origin  A number that stands for one version of a source object. A copy keeps it if it can,
 *           so that the next `sync` knows the copy without reading a byte.
 *
 * The bytes of every source are listed and read as a dataset. So a kind of source that has no
 * entry in places.c can still be copied from. */
#pragma once

#include "copy/read_ahead.h"
#include "source/kind.h"
#include "source/walk.h"
#include "store/format/object.h"
#include "store/format/url.h"

#define COPY_THREADS 8
#define SMALL_ITEM_MAX_BYTES READ_AHEAD_MAX_BYTES
#define ITEM_ETAG_BYTES 128

typedef struct item {
    uint32_t number; /* in the source's dataset */
    uint64_t size;
    char key[TW_KEY_BYTES]; /* at the source */
    slice name;             /* at the destination */

    /* From `describe`. Each is zero or empty if it is not known. */
    uint64_t origin;
    uint64_t version; /* like the origin, but for noticing a change during this one command */
    char etag[ITEM_ETAG_BYTES];
    int64_t modified_s;
    unsigned mode;

    buffer metadata; /* headers and tags, as store/format/metadata.h has them */
    char *data;      /* of a small item, once the run is loaded */
    bool has_tags;
    bool unchanged; /* writing it has turned out to be no work */
    bool failed;    /* and that has been reported */
} item;

/* What a listing says of an object. */
typedef struct listed {
    slice name;
    slice etag;
    uint64_t size;
    uint64_t origin; /* in a form that only its own kind knows */
} listed;

typedef tw_status listed_fn(void *context, const listed *e, tw_error *error);

typedef struct place place;

/* One thread's own. */
typedef struct copier {
    unsigned number;
    task *task;
    place *from;
    place *to;
    read_ahead input;
    buffer data;
    item *items;
    size_t count;
} copier;

/* A failure of one item is reported with item_fail, and the others go on. What an operation returns
 * ends the whole command. */
typedef struct place_ops {
    const char *prefix; /* its source's */

    /* Capabilities. */
    bool keeps_metadata;
    bool has_buckets;
    bool owns_root; /* what lies there is not its objects, but its own files */

    /* It sets `root`, and `name` if it has buckets. Only with `creates` may it change anything. */
    tw_status (*open)(place *p, bool creates, tw_error *error);
    void (*close)(place *p);

    /* All under it as a folder, in any order. What a first write would create is empty. */
    tw_status (*list)(place *p, listed_fn *visit, void *context, tw_error *error);

    /* As a source. */
    tw_status (*describe)(copier *c, item *it, tw_error *error);
    /* Fills in the run's metadata, and its small items' data. NULL if `describe` does the first. */
    tw_status (*load)(copier *c, tw_error *error);

    /* As a destination. `compare` may say that the two differ whenever it cannot tell. */
    tw_status (*compare)(copier *c, item *it, const listed *old, bool *same, tw_error *error);
    tw_status (*write)(copier *c, tw_error *error);
    /* In place of `load` and `write`, from a place of the same kind. It may be NULL. */
    tw_status (*share)(copier *c, tw_error *error);
    /* Makes all that has been written or removed durable. */
    tw_status (*commit)(place *p, tw_error *error);

    /* Removes the run's items by name. One that has a `version` must still be that version. */
    tw_status (*remove)(copier *c, place *p, tw_error *error);
} place_ops;

struct place {
    const char *address; /* of a folder or a prefix */
    const char *store;
    task *task;
    const place_ops *ops;
    void *state;

    /* Set by `open`. */
    buffer root; /* the absolute path or the s3:// address of its data, ending in '/' */
    url name;    /* if it has buckets. Its key is a folder's */
    char prefix[KEY_MAX_BYTES + 1];
};

/* Puts the address of a name in a place before the message. */
static inline void place_blame(const place *p, slice name, tw_error *error)
{
    error_prefix(error, "%s%s%.*s", p->address, walk_separator(p->address), SLICE_ARG(name));
}
