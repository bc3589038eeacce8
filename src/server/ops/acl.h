/* The two canned ACLs that this server has. A bucket that is public-read lets anybody list it and
 * read its objects, but for those that are marked private. */
#pragma once

#include "server/http/request.h"

step_fn get_acl, put_acl;

/* Adds the ACL of the header x-amz-acl to `r->metadata`. */
s3_code metadata_take_acl(request *r);
