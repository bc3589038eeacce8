/* The table that each kind of server fills in, for source/remote.h. */
#pragma once

#include "s3/client/listing.h"
#include "source/dataset.h"

typedef struct remote_kind remote_kind;

/* Where a dataset lies. A kind's `open` fills it in. */
typedef struct remote_place {
    void *state;
    s3_client *client; /* NULL if the kind needs no sessions */
    s3_counts *counts;
    slice key;       /* of the folder or the object that the address names */
    buffer label;    /* what goes before a key to make an address */
    buffer identity; /* tells this place from all others, for the cache */
    buffer pinned;   /* for dataset.pinned; a saved listing sets it before `open` */
} remote_place;

/* One thread's way to a place. */
typedef struct remote_access {
    remote_place *place;
    s3_session *session;
    unsigned connections;
    interrupter stop;
} remote_access;

struct remote_kind {
    const char *name; /* as in dataset_ops */

    /* Capabilities. */
    bool offers_rdma;
    bool finds_by_listing; /* `find` is no cheaper than `list`, and needs the same right */

    /* `close` follows even a failure. */
    tw_status (*open)(remote_place *p, const dataset_request *request, tw_error *error);
    void (*close)(remote_place *p);

    /* As s3_list, for a folder's prefix. NULL if the server cannot list. */
    tw_status (*list)(const remote_access *a, slice prefix, bool by_folder, s3_visit_fn *visit,
                      void *context, tw_error *error);

    /* As s3_find and s3_fetch_all. */
    tw_status (*find)(const remote_access *a, s3_search *search, tw_error *error);
    tw_status (*fetch)(const remote_access *a, s3_fetch *f, tw_error *error);
};
