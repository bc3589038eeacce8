/* The resample kernel's work, on the CPU. */
#pragma once

#include "base/buffer.h"
#include "gpu/resample.h"

/* False if memory runs out. `scratch` is the calling thread's own. */
bool resample_on_host(const resample_job *job, const resample_format *format, buffer *scratch);
