/* The bookkeeping that goes with each change to a bucket's rows. All of it is rows of the system
 * bucket, and each is written once for a run of changes.
 *
 *     bucket/NAME/CREATED/rules    bucket_rules. Without this row they are zeros.
 *     bucket/NAME/CREATED/totals   bucket_totals. Without it, the next change counts the rows.
 *     shared/SEGMENT               how often an extent of the segment has gone into another row
 *
 * The last is what lets upkeep work beside copies, snapshots and versions: compaction does not
 * trust a measurement during which the count has risen, and pruning leaves such a segment alone. */
#pragma once

#include "store/catalog/catalog.h"

#define RULES_SETTING "rules"
#define TOTALS_SETTING "totals"

/* What a snapshot's row holds. It is stored field by field, so it grows only at its end. */
typedef struct snapshot_facts {
    uint64_t epoch;
    uint64_t created_ns;
    uint64_t objects;
    uint64_t bytes;
} snapshot_facts;

/* For any transaction. `name` is the one by which the bucket, or its snapshot, was found. */
tw_status ledger_read_rules(catalog *c, const bucket_info *bucket, bucket_rules *rules,
                            tw_error *error);
tw_status ledger_read_totals(catalog *c, slice name, const bucket_info *bucket,
                             bucket_totals *totals, tw_error *error);

/* Before a change to the bucket's rows. The ledger holds until that of another bucket is opened. */
tw_status ledger_open(catalog *c, const bucket_info *bucket, ledger **opened, tw_error *error);

/* Stores the rules of the open ledger, which the caller has changed. */
tw_status ledger_save_rules(catalog *c, tw_error *error);

/* Stores the totals, if they have changed. It must come before the commit. */
tw_status ledger_close(catalog *c, tw_error *error);

bool ledger_is_totals_key(slice key);

/* Notes for the next backup that a row of this key, in any area of the open ledger's bucket, has
 * changed. */
tw_status ledger_note_changed(catalog *c, slice key, tw_error *error);

/* For extents that go from an existing row into another. */
tw_status ledger_note_shared(catalog *c, slice extents, tw_error *error);
tw_status ledger_shares(catalog *c, uint32_t segment, uint64_t *count, tw_error *error);
tw_status ledger_forget_shares(catalog *c, uint32_t segment, tw_error *error);
