/* A bucket's lifecycle rules. The janitor applies them; see store/maintenance/expire.h. */
#pragma once

#include "server/http/request.h"

step_fn get_lifecycle, put_lifecycle, delete_lifecycle;

/* Turns a LifecycleConfiguration into the stored form, or refuses it and says why. */
s3_code lifecycle_parse(slice document, buffer *rules, const char **why);
