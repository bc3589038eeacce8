/* Deletes from a shared store's S3 back end what nobody can need any more. Any number of nodes may
 * do so at once, and be paused at any point: each deletion rests on something that, once true,
 * stays so.
 *
 *     A segment    was found dead by a commit, over a grace period ago, and is in no reader's lease
 *     An upload    is older than the grace period, and a commit has barred it from ever being
 * committed Log entries  lie before a catalog dump that is older than that, and not the newest */
#pragma once

#include "store/store.h"

tw_status collect_garbage(tw_store *store, task *t, compact_result *result, tw_error *error);

/* Deletes one segment now, from the cache too. */
tw_status collect_segment(const tw_store *store, uint32_t id, tw_error *error);

tw_status collect_take_turn(tw_store *store, turn_state *seen, tw_error *error);
