/* Tags, of objects and of buckets. */
#pragma once

#include "server/http/request.h"

step_fn get_tagging, put_tagging, delete_tagging;

/* Adds the tags of the header x-amz-tagging to `r->metadata`. */
s3_code metadata_take_tags(request *r);
