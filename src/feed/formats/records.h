/* The format of records: arrays of one type and shape, many of which are cut from each object. */
#pragma once

#include "feed/formats/samples.h"

/* Takes over samples whose `type` is set. `first` is the start of object 0, from samples_read. With
 * `has_headers` all objects must be .npy files. */
tw_status records_open(samples *s, slice first, bool has_headers, tw_error *error);
