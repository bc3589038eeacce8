/* A bucket's versioning, and ListObjectVersions. */
#pragma once

#include "server/http/request.h"

step_fn get_versioning, put_versioning, list_versions;
