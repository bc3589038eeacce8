/* A snapshot is a copy of some tensors, with the header of the file that they will become. */
#pragma once

#include "transfer/engine.h"

/* As tw_snapshot_take. GPU memory that the options do not give comes from `gpu_area`, which the
 * caller may keep for the next snapshot. If that is NULL, the snapshot allocates its own. */
tw_status snapshot_take(const gpu *g, const tw_tensor *tensors, size_t count,
                        const tw_save_options *options, device_memory *gpu_area,
                        tw_snapshot **snapshot, tw_error *error);
