/* Segment ids of a shared store. No two segments ever have the same, so there are two sources:
 *
 *     A counter in the log   gives the lower half of all ids. A block of them costs a commit.
 *     A claim                is an empty S3 object that one conditional write creates, and that is
 *                            never deleted. It stands for a random block in the upper half.
 *
 * Claims are for saves, whose many ranks would fight over the log, and for a catalog in PostgreSQL,
 * where a counter would go back if the database were restored. */
#pragma once

#include "store/store.h"

tw_status ids_take(tw_store *store, uint32_t *id, tw_error *error);
