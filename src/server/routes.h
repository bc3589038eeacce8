/* Which operation a request asks for, and whether it may. */
#pragma once

#include "server/http/request.h"

extern const operation operations[];
extern const size_t operation_count;

/* NULL if there is none. */
const operation *route_find(const request *r);

/* For a request that has an operation. */
bool route_only_reads(const request *r);

/* Refuses a request that has no operation, or asks for something that the operation would ignore.
 */
s3_code route_check(request *r);

/* The steps before the body and after it. */
s3_code route_admit(request *r);
s3_code route_run(request *r);
