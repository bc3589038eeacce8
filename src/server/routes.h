/* Which operation a request asks for, and whether it may. */
#pragma once

#include "server/http/request.h"

typedef enum level {
    AT_SERVICE,
    AT_BUCKET,
    AT_OBJECT
} level;

typedef enum body_kind {
    BODY_NONE,
    BODY_DOCUMENT,
    BODY_PARTS, /* a document, but x-amz-checksum- headers speak of the object that it lists */
    BODY_OBJECT,
} body_kind;

/* A public bucket meets those marked *, for anybody. */
typedef enum need {
    NEED_NOTHING,
    NEED_KEY,          /* any valid one */
    NEED_PLACE,        /* some right somewhere in the bucket; the operation checks each object */
    NEED_PLACE_PUBLIC, /* the same, * */
    NEED_READ,         /* of the object */
    NEED_READ_PUBLIC,  /* the same, * */
    NEED_LIST,         /* read, of all with the prefix, * */
    NEED_LIST_UPLOADS, /* write, of all with the prefix */
    NEED_WRITE,        /* of the object, or of the whole bucket */
    NEED_BOTH,         /* read and write, likewise */
} need;

typedef struct operation {
    const char *name;
    const char *method;
    const char *selector; /* a parameter that must be there, or NULL */
    level level;
    need need;
    step_fn *run;
    place place;
    body_kind body;
    step_fn *begin;        /* on the loop, before the body; or NULL */
    const char *parameter; /* another that a change takes, or NULL */
    bool copies;           /* x-amz-copy-source must be there */
} operation;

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

/* The rest of route_run, once any bytes that come by RDMA are there. */
s3_code route_run_with_body(request *r);
