/* The changes that a transaction's steps can make, and the rules of buckets that they keep.
 *
 * The library, the command line, compaction and the server all change objects and buckets through
 * these functions, so a rule that is kept here cannot be bypassed.
 *
 *     Names      A bucket's name and a key follow url.h.
 *     Metadata   It stays within the limits of metadata.h.
 *     History    What a snapshot shows stays, and so do the versions of a bucket that keeps them.
 *     Quota      A write may not take a bucket past it.
 *     Deleting   A key also leaves the quarantine. A bucket must have no objects, versions or
 *                snapshots. Its settings and its unfinished uploads go with it.
 *
 * A change that a rule refuses has changed nothing. After any other failure nothing is committed.
 */
#pragma once

#include "store/write/transaction.h"

/* The rules for a new object, which a writer checks before it stages one. */
tw_status object_check(url name, const object_facts *facts, tw_error *error);

/* Writes a small object's bytes, and appends their extent to `extents`. */
tw_status transaction_append(transaction *t, slice data, buffer *extents, tw_error *error);

/* For spooled extents: adds the remote segments that they lie in. */
tw_status transaction_add_segments(transaction *t, slice arrived, tw_error *error);

/* Creates the bucket too. The extents are appended in this transaction, spooled, or those of rows
 * that it replaces: the same key's, or an upload's parts. A system row may have none. */
tw_status transaction_put(transaction *t, url name, slice extents, const object_facts *facts,
                          tw_error *error);

/* The same with the extents of any row that this transaction has read. The two then share bytes. */
tw_status transaction_put_copy(transaction *t, url name, slice extents, const object_facts *facts,
                               tw_error *error);

/* Gives new metadata to an object or a version that this transaction has read. It stays the same
 * version. */
tw_status transaction_amend(transaction *t, url name, const object *o, tw_error *error);

/* As transaction_put, for a record that is checked and described already. With a non-empty
 * `expected` it changes only a row that still holds that record, and creates nothing. */
tw_status transaction_put_record(transaction *t, url name, slice record, slice expected,
                                 tw_error *error);

/* In a bucket that keeps versions, it adds a delete marker. */
tw_status transaction_delete(transaction *t, url name, tw_error *error);

/* Deletes for good a version or a delete marker that this transaction has read. */
tw_status transaction_delete_version(transaction *t, url name, const object *version,
                                     tw_error *error);

/* Deletes the upload whose row has this key, and adds the sizes of its parts to `*bytes`. */
tw_status transaction_delete_upload(transaction *t, slice key, uint64_t *bytes, tw_error *error);

/* Creates the bucket unless it is there. */
tw_status transaction_add_bucket(transaction *t, slice name, bucket_info *bucket, tw_error *error);

/* `*dropped` is false if the bucket is not empty. `*bytes` is as above. */
tw_status transaction_drop_bucket(transaction *t, slice name, bool *dropped, uint64_t *bytes,
                                  tw_error *error);

/* ---- In transactions of their own ---- */

tw_status store_add_bucket(tw_store *store, slice name, tw_error *error);
tw_status store_drop_bucket_if_empty(tw_store *store, slice name, tw_error *error);

/* Deletes the uploads that have had no part since `before_ns`. `*bytes` is as above. */
tw_status store_expire_uploads(tw_store *store, int64_t before_ns, task *t, uint64_t *bytes,
                               tw_error *error);
