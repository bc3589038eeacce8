#pragma once

#include "tensors/tensors.h"

/* Lists the address, and finds the files that hold the selected tensors. `files` is as in
 * tw_tensors_options. */
tw_status shards_find(tw_tensors *t, tw_transfer *transfer, const char *address,
                      const char *const *files, tw_error *error);

/* Makes `to` the first `size` bytes of an object, once the host_reader has run. */
tw_status shards_queue_start(tw_tensors *t, uint64_t number, uint64_t size, buffer *to,
                             tw_error *error);
