/* Turns planned rows into a batch on the loader's device.
 *
 * The rows' tokens are first *staged* on the device as compactly as they come. Tokens that lie in
 * place in their files are read there by the engine, which verifies them. Others are in host
 * memory, where they are narrowed to two bytes if they fit. The expansion then makes the int64
 * arrays, so those never cross the link. */
#pragma once

#include "feed/tokens/job.h"

tw_status assemble(assembler *a, token_job *job, tw_error *error);

/* After an epoch: a reader may have been interrupted. */
void assembler_close_readers(assembler *a);
void assembler_close(assembler *a);
