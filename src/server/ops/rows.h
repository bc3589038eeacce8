/* The catalog in S3's terms. An object that one of these gives holds until the next call of any. */
#pragma once

#include "server/auth/policy.h"
#include "server/ops/metadata.h"
#include "store/catalog/system.h"
#include "store/catalog/versions.h"

s3_code find_bucket(request *r, slice name, bucket_info *bucket);
s3_code find_object(request *r, const bucket_info *bucket, slice key, object *o, bool *found);

/* NoSuchKey if it is missing. It is for a reader, who needs a key that allows it, or else a public
 * bucket and an object that is not marked private. */
s3_code find_readable(request *r, url name, object *o);

/* The same for the version with an id, unless the id's data is NULL. An older version needs a key.
 */
s3_code find_readable_version(request *r, url name, slice id, object *o);

/* As find_object, but with an id it finds that version, or that delete marker. */
s3_code find_version(request *r, const bucket_info *bucket, slice key, slice id, object *o,
                     bool *found);

s3_code check_version_id(request *r, slice id);

/* Adds the header, unless it is a null version that the request has not named. */
void reply_version_id(request *r, const char *header, const lifetime *life);

s3_code find_rules(request *r, const bucket_info *bucket, bucket_rules *rules);

/* A row of the system bucket. */
s3_code find_system_row(request *r, slice key, object *o, bool *found);

/* A bucket's metadata, which may be empty. */
s3_code bucket_settings(request *r, const bucket_info *bucket, slice *settings);
s3_code bucket_is_public(request *r, const bucket_info *bucket, bool *is_public);

/* Whether the bucket's policy lets anybody do this. It never covers old versions or snapshots. */
s3_code bucket_policy_allows(request *r, const bucket_info *bucket, public_action action, url name,
                             bool *allowed);

/* Of the request's object or version, or if it names none of its bucket. */
s3_code find_metadata(request *r, slice *metadata);

/* ---- On the committer ---- */

s3_code put_system_row(request *r, slice key, slice extents, const etag *tag, slice metadata);

/* Checks the request's conditions on the object that its own would replace. */
s3_code check_replace(request *r, const bucket_info *bucket);

/* Makes `r->metadata` and these extents the request's object. `*facts` needs only the ETag. */
s3_code store_object(request *r, slice extents, object_facts *facts);

/* The same with the extents of another row, which this step has found. */
s3_code store_copy(request *r, slice extents, object_facts *facts);

/* Replaces the entries of some kinds by `r->metadata`'s, in the request's object or bucket. */
s3_code replace_entries(request *r, unsigned kinds);

void count_dead(request *r, const object *o);
