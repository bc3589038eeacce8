/* What a process that died has left of the catalog's WAL.
 *
 * The first connection afterwards takes every commit that it can read there, though the last may be
 * only in the page cache: never synced, or synced in vain, after which Linux takes its pages for
 * clean. Later commits chain on to it, and compaction trusts it, so a power cut would take them
 * too. */
#pragma once

#include "store/store.h"

/* Takes LOCK_OPEN. If nobody else has it, this first writes those bytes again, and syncs them. */
tw_status recovery_enter(const tw_store *store, tw_error *error);
