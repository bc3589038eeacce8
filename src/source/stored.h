/* A dataset in the store. Its listing stays valid, because it pins the segments that it uses. */
#pragma once

#include "source/dataset.h"
#include "store/read/reader.h"

tw_status stored_open(dataset *d, const dataset_request *request, tw_error *error);
tw_status stored_reopen(dataset *d, const dataset_request *request, cursor *root, tw_error *error);

/* Passes on a sample's verified bytes. `r` starts as zeros; close it with reader_close. */
tw_status stored_read(const dataset *d, uint64_t sample, reader *r, bytes_fn *take, void *context,
                      tw_error *error);
