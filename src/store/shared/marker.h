/* The object that makes a prefix a shared store, and says which one. */
#pragma once

#include "store/shared/shared.h"

/* Sets `id` and `grace_period_s`. With `write`, it also probes that S3 can keep a log. */
tw_status marker_open(shared *sh, bool create, bool write, tw_error *error);

/* From now on, whoever opens the store uses the catalog at this address. */
tw_status marker_name_catalog(shared *sh, const char *address, tw_error *error);

/* Brings `s3.now_s` up to date. */
tw_status marker_read_clock(shared *sh, tw_error *error);
