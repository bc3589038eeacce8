/* ListObjects, in both versions. */
#pragma once

#include "server/http/request.h"

step_fn list_objects;
