/* If-Match and its kin. */
#pragma once

#include "server/http/request.h"

/* Whether a list of ETags, quoted or not, holds this one or "*". */
bool etag_is_listed(slice list, const etag *tag);

/* By the headers that start with `prefix`: "" for a read, "x-amz-copy-source-" for a copy.
 * `*unchanged` says that the client has this version already. */
s3_code check_read_conditions(request *r, const char *prefix, const object *o, bool *unchanged);

/* `old` is NULL if there is no such object. */
s3_code check_write_conditions(request *r, const object *old);

/* The data of each is NULL if it is not asked. */
typedef struct delete_conditions {
    slice etag;
    slice size;
    slice modified;
} delete_conditions;

/* It leaves the request's reply alone, as it judges one object among many. */
s3_code judge_delete(const delete_conditions *wanted, const object *old);
