/* Uploads that are not complete. They are rows of the system bucket, so that checks and compaction
 * treat their parts as any other object:
 *
 *     upload/BUCKET/CREATED/ID    the key, and what the object will have beside its bytes
 *     part/ID/NUMBER              a part */
#pragma once

#include "server/ops/rows.h"

#define PARTS_MAX 10000
/* The time of its start, so that ids sort by that, and as many random digits. */
#define UPLOAD_ID_DIGITS 32

s3_code take_part_number(request *r, uint64_t *number);

/* The upload that the request names, which must be of its key. */
s3_code find_upload(request *r, object *upload, bool *found);
s3_code require_upload(request *r, object *upload);
s3_code fail_no_upload(request *r);

/* With `number` 0, the prefix of them all. */
slice part_key(char key[SYSTEM_KEY_BYTES], slice id, uint64_t number);

/* Replaces the contents of `found` by up to `limit` parts, after the one with `number`. */
tw_status scan_parts(catalog *c, slice id, uint64_t number, int64_t limit, rows *found,
                     tw_error *error);

/* On the committer: makes the payload the part that the request names. */
s3_code store_part(request *r);

/* Deletes the request's upload and its parts, which count as dead, less `kept_bytes` that live on
 * in an object. */
s3_code end_upload(request *r, uint64_t kept_bytes);

/* Removes the uploads that have had no part for that long. */
tw_status uploads_expire(service *s, tw_error *error);
