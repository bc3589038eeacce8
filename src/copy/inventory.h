/* What a destination holds before a `sync`, by name. */
#pragma once

#include "copy/place.h"

/* Starts as zeros. */
typedef struct inventory {
    buffer texts;
    buffer rows;
} inventory;

tw_status inventory_take(inventory *v, place *p, tw_error *error);

/* Also notes that the source has the name. Threads may look for different names at once. */
bool inventory_find(inventory *v, slice name, listed *found);

size_t inventory_count(const inventory *v);

/* False if the source has that one's name. */
bool inventory_get_extra(const inventory *v, size_t index, listed *extra);

void inventory_free(inventory *v);
