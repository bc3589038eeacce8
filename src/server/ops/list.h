/* ListObjects, in both versions, and ListObjectVersions. */
#pragma once

#include "server/http/request.h"

step_fn list_objects, list_versions;
