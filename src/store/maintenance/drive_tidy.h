/* Finishing what a crash has left half done on a store's drives. */
#pragma once

#include "store/store.h"

/* Gives a link to each segment on a drive that lacks one. With `exclusive`, which needs
 * LOCK_COMPACT, it also removes the copies that an interrupted move has left. */
tw_status drives_tidy(const tw_store *store, bool exclusive, tw_error *error);
