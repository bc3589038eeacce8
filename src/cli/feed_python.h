/* Hands `feed` over to the Python package, for the formats that pyarrow reads. */
#pragma once

#include "base/error.h"

#include <jansson.h>
#include <limits.h>

/* Runs tensorwell._feed with the request, which it takes over, and gives what that prints. */
tw_status feed_in_python(json_t *request, json_t **answer, tw_error *error);

/* The interpreter that should have the package. */
void find_python(char path[PATH_MAX]);
