/* Hands `feed` over to the Python package, for the formats that pyarrow reads. */
#pragma once

#include "base/error.h"

#include <jansson.h>
#include <limits.h>

/* Runs tensorwell._feed with the request, which it takes over, and gives what that prints. */
tw_status feed_in_python(json_t *request, json_t **answer, tw_error *error);

/* Loads the nvJPEG that the package's loader would, so that the library finds it by its name. If
 * there is no Python or no nvJPEG, the library says that it is missing. */
void load_pips_nvjpeg(void);

/* The interpreter that should have the package. */
void find_python(char path[PATH_MAX]);
