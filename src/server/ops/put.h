/* PutObject, and what it shares with copies and multipart uploads. */
#pragma once

#include "server/ops/rows.h"

step_fn put_begin, put_object;

/* Builds `r->metadata` afresh, from a new object's headers, tags and ACL. */
s3_code metadata_take_all(request *r);

/* The MD5 of a payload that is finished. */
etag payload_etag(const payload *p);

/* On the committer: makes the payload and `r->metadata` the request's object, if its conditions
 * hold. */
s3_code store_payload(request *r, object_facts *facts);
