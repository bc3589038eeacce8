/* Measures a GPU, as docs/guides/mark.md describes. */
#pragma once

#include "base/task.h"
#include "gpu/monitor.h"
#include "measure/mark/options.h"
#include "record/record.h"

/* Gives a record whatever happens, unless memory runs out. Its status says how it went. */
json_t *mark_gpu(const gpu_identity *identity, const mark_options *options,
                 const record_origin *origin, const task *t);
