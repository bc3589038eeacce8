/* Copies a file's tensors into a snapshot's memory. */
#pragma once

#include "tensors/save.h"

/* Lays the copies out in the file's order, and points the file's tensors at them. The GPU's tensors
 * go to `gpu_place`, or if that is 0 to `host` with the others. It returns once they have been
 * copied, after the work that `stream` holds. The calling thread has entered the GPU. */
tw_status copies_make(tensor_file *f, const gpu *g, shared_memory host, uint64_t gpu_place,
                      void *stream, tw_error *error);

/* Frees what is kept for the next call. */
void copies_free_idle(void);
