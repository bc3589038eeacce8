/* Finding what the two addresses of `cp`, `mv` or `sync` stand for. */
#pragma once

#include "copy/place.h"
#include "copy/sync_request.h"

/* Starts as zeros, and must not move. Close it even if opening fails. */
typedef struct sides {
    dataset *dataset; /* what is to be copied */
    place from;
    place to;
    slice single_name; /* at the destination, if the source is one object. Else its data is NULL */

    buffer from_folder;
    buffer to_folder;
    char first_key[TW_KEY_BYTES];
} sides;

/* It creates the destination only once the source has been listed, and they do not overlap. */
tw_status sides_open(sides *s, const sync_request *request, task *t, tw_error *error);
void sides_close(sides *s);

bool sync_excludes(const sync_request *request, slice name);
