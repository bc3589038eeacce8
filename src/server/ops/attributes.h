/* GetObjectAttributes. */
#pragma once

#include "server/http/request.h"

step_fn get_attributes;
