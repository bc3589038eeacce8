/* The health routes that MinIO has, for load balancers and probes that were set up for it. */
#pragma once

#include "server/http/request.h"

/* They look like objects of a bucket named "minio". So a signed request is never taken for one, and
 * an object of that name that anybody may read is still served. */
bool is_minio_health(const request *r);
step_fn get_minio_health;
