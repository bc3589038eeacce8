/* The object that makes a prefix a shared store, and says which one. */
#pragma once

#include "store/shared/shared.h"

/* Sets `id` and `grace_period_s`. With `write`, it also probes that S3 can keep a log. */
tw_status marker_open(shared *sh, bool create, bool write, tw_error *error);
