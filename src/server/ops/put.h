/* What PutObject and CopyObject share. */
#pragma once

#include "server/ops/rows.h"

/* The MD5 of a payload that is finished. */
etag payload_etag(const payload *p);

/* On the committer: makes the payload and `r->metadata` the request's object, if its conditions
 * hold. */
s3_code store_payload(request *r, object_facts *facts);
