/* The handle behind tw_read and tw_write. */
#pragma once

#include "transfer/engine.h"

struct tw_transfer {
    engine engine;
    char *store_folder; /* NULL for the default */

    /* Opened by the first write to the store, so that many writes share a segment. */
    tw_store *store;
    tw_writer *writer;
};
