/* What a rank gives to the coordinator in place of a commit.
 *
 * A handover is a varint version, then the store's id, the uploaded segments and the staged changes
 * as bytes, and a checksum of all that. It is passed between processes, and never stored. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

typedef struct handover {
    slice store_id;
    slice segments; /* a segment_row each */
    slice changes;  /* as a writer stages them */
} handover;

/* `bytes` must be empty. */
tw_status handover_encode(const handover *h, buffer *bytes, tw_error *error);

/* It accepts only such puts as a user's writer can stage. `*h` points into `bytes`. */
tw_status handover_parse(slice bytes, handover *h, tw_error *error);
