/* A shared store whose catalog is in PostgreSQL: its part of the back end's table. Segments, the
 * cache, leases and garbage collection are as with the log. catalog/postgres.h has the commits. */
#pragma once

#include "store/shared/shared.h"

/* TENSORWELL_CATALOG stands in for the marker's address, for a node that takes another route. */
tw_status database_choose_address(shared *sh, tw_error *error);

tw_status database_connect(const tw_store *store, catalog **c, tw_error *error);
tw_status database_prepare(tw_store *store, attempts *tries, tw_error *error);
tw_status database_commit(tw_store *store, catalog *c, tw_status status, attempts *tries,
                          tw_error *error);

/* Lookups never lag, so this only reads the access keys, and now and then S3's clock. */
tw_status database_sync(tw_store *store, int64_t since_ns, tw_error *error);
bool database_is_synced(const tw_store *store, int64_t since_ns);

bool database_is_current(const tw_store *store, const catalog *c, bool filled);
void database_discard(const tw_store *store, const catalog *c);
tw_status database_tend(tw_store *store, task *t, tw_error *error);
tw_status database_take_turn(tw_store *store, turn_state *seen, tw_error *error);
