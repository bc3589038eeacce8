/* The store as a source. The dataset is a snapshot: it pins the segments that it uses. */
#pragma once

#include "source/kind.h"
#include "store/read/reader.h"

extern const source_ops stored_source;

/* Passes on a sample's verified bytes. `r` starts as zeros; close it with reader_close. */
tw_status stored_read(const dataset *d, uint64_t sample, reader *r, bytes_fn *take, void *context,
                      tw_error *error);
