/* A second workload, on a bucket that keeps versions: snapshots, copies, expiry, backups and
 * drives. To the model, all that the store shows is one value, and all that its backup shows is
 * another. */
#pragma once

#include "model.h"
#include "store/store.h"

/* The seeds from this one on run it. */
#define HISTORY_SEEDS 1000000

void history_run(uint64_t seed);

/* Checks an image. With `goes_on`, it does so again after a compaction and another backup. */
tw_status history_check(const char *image, size_t time, bool goes_on, tw_error *error);
