/* CopyObject and UploadPartCopy. The bytes are read, verified and written again, as compaction
 * relies on no two keys sharing any. An object copied onto itself only gets a new record. */
#pragma once

#include "server/http/request.h"

step_fn copy_object, copy_part;
