/* Changing the settings of a bucket that the store itself heeds. */
#pragma once

#include "store/write/transaction.h"

/* VERSIONING_ENABLED or VERSIONING_SUSPENDED. */
tw_status transaction_set_versioning(transaction *t, const bucket_info *bucket, uint64_t versioning,
                                     tw_error *error);

/* The rules are as format/lifecycle.h has them. Empty ones remove the setting. */
tw_status transaction_set_lifecycle(transaction *t, const bucket_info *bucket, slice rules,
                                    tw_error *error);

/* A quota of 0 is none. It may be less than the bucket holds. */
tw_status store_set_quota(tw_store *store, slice bucket, uint64_t bytes, tw_error *error);
