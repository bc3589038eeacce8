/* CompleteMultipartUpload. The object is its parts' extents, so no byte moves. */
#pragma once

#include "server/http/request.h"

step_fn complete_upload;
