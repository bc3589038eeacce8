/* The shuffle buffers of row groups, which hold decoded chunks in host memory. */
#pragma once

#include "feed/fill.h"

extern const buffer_ops row_buffers;

/* Sizes the shuffle buffers by the engine's budget, and starts the order. */
tw_status row_buffers_choose_order(feed *f, const tw_loader_options *options, tw_error *error);
