/* Uploads that are not complete. store/catalog/system.h has their rows. */
#pragma once

#include "server/ops/rows.h"

s3_code take_part_number(request *r, uint64_t *number);

/* The upload that the request names, which must be of its key. */
s3_code find_upload(request *r, object *upload, bool *found);
s3_code require_upload(request *r, object *upload);
s3_code fail_no_upload(request *r);

/* On the committer: makes the payload the part that the request names. */
s3_code store_part(request *r);

/* Deletes the request's upload and its parts, which count as dead, less `kept_bytes` that live on
 * in an object. */
s3_code end_upload(request *r, uint64_t kept_bytes);
