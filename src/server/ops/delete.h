/* DeleteObject and DeleteObjects. Neither writes to a segment, so they work on a full disk. */
#pragma once

#include "server/http/request.h"

step_fn delete_object, delete_objects;
