/* Giving a shared store a catalog in PostgreSQL. */
#pragma once

#include "store/store.h"

/* Creates the store if it is missing. It counts the rows in `t`. Running it again finishes a move
 * that was cut short, and does nothing to a store that has moved. */
tw_status store_move_catalog(const char *store_address, const char *catalog_address, task *t,
                             tw_error *error);
