/* The table that each kind of source fills in. A source owns the addresses with one prefix. */
#pragma once

#include "source/dataset.h"

typedef struct source_ops {
    const char *prefix; /* in upper or lower case */

    /* Capabilities. */
    bool is_remote;    /* its addresses are on a server */
    bool is_file_tree; /* its addresses are paths, and each sample costs an open */

    /* Lists a dataset into `d`, and sets `d->ops`, through which it is read. */
    tw_status (*open)(dataset *d, const dataset_request *request, tw_error *error);
} source_ops;
