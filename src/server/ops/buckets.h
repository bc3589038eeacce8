/* Listing, creating, describing and deleting buckets. */
#pragma once

#include "server/http/request.h"

step_fn list_buckets, create_bucket, head_bucket, get_location, delete_bucket;
