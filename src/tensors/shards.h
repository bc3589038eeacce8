#pragma once

#include "tensors/tensors.h"

/* Finds the files that hold the selected tensors. */
tw_status shards_find(tw_tensors *t, tw_transfer *transfer, const char *address,
                      const tw_tensors_options *options, tw_error *error);

/* A shard's name from an index, without any "./" before it. */
const char *shards_plain_name(const char *name);

/* Makes `to` the first `size` bytes of an object, once the host_reader has run. */
tw_status shards_queue_start(tw_tensors *t, uint64_t number, uint64_t size, buffer *to,
                             tw_error *error);
