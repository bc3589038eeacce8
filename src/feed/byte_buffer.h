/* The shuffle buffers of formats whose samples are byte ranges. */
#pragma once

#include "feed/fill.h"

extern const buffer_ops byte_buffers;

/* Adds the ranges that put one column of a planned batch at `base`: out of `b`, or if that is NULL,
 * the dataset. */
tw_status plan_add_column(filler *f, const shuffle_buffer *b, const batch_plan *plan,
                          unsigned column, uint64_t base, tw_error *error);
