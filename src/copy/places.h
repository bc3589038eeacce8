/* The list of the kinds of place. */
#pragma once

#include "copy/place.h"

/* Never NULL. A kind that is only read has nothing but `describe`. */
const place_ops *place_kind(const char *address);

/* Start it with the first three fields. Close it even if this fails. */
tw_status place_open(place *p, bool creates, tw_error *error);
void place_close(place *p);
