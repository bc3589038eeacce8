/* The catalog in S3's terms. An object that one of these gives holds until the next call of any. */
#pragma once

#include "server/auth/policy.h"
#include "server/ops/metadata.h"
#include "store/catalog/system.h"

s3_code find_bucket(request *r, slice name, bucket_info *bucket);
s3_code find_object(request *r, const bucket_info *bucket, slice key, object *o, bool *found);

/* NoSuchKey if it is missing. It is for a reader, who needs a key that allows it, or else a public
 * bucket and an object that is not marked private. */
s3_code find_readable(request *r, url name, object *o);

s3_code check_version_id(request *r, slice id);

/* A row of the system bucket. */
s3_code find_system_row(request *r, slice key, object *o, bool *found);

/* A bucket's metadata, which may be empty. */
s3_code bucket_settings(request *r, const bucket_info *bucket, slice *settings);
s3_code bucket_is_public(request *r, const bucket_info *bucket, bool *is_public);

/* Whether the bucket's policy lets anybody do this. It never covers old versions or snapshots. */
s3_code bucket_policy_allows(request *r, const bucket_info *bucket, public_action action, url name,
                             bool *allowed);

/* Of the request's object, or if it names none of its bucket. */
s3_code find_metadata(request *r, slice *metadata);

/* ---- On the committer ---- */

s3_code put_system_row(request *r, slice key, slice extents, const etag *tag, slice metadata);

/* Checks the request's conditions on the object that its own would replace. */
s3_code check_replace(request *r, const bucket_info *bucket);

/* Makes `r->metadata` and these extents the request's object. `*facts` needs only the ETag. */
s3_code store_object(request *r, slice extents, object_facts *facts);

/* Replaces the entries of some kinds by `r->metadata`'s, in the request's object or bucket. */
s3_code replace_entries(request *r, unsigned kinds);

void count_dead(request *r, const object *o);
