/* Runs the expand kernel, or the loop that gives the same on the host. */
#pragma once

#include "gpu/expand.h"
#include "gpu/gpu.h"

/* Only queues the kernel. */
tw_status expansion_launch(const gpu *g, const expand_job *job, void *stream, tw_error *error);

void expansion_run_on_host(const expand_job *job);
