/* Measures all the GPUs of a machine together, as a training job would load them. */
#pragma once

#include "measure/gpus.h"
#include "measure/mark/mark.h"

/* An array with a record for each GPU that was begun, or NULL if memory runs out. */
json_t *mark_node(const gpu_list *gpus, const mark_options *options, const record_origin *origin,
                  const task *t);
