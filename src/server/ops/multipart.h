/* Starting an upload, adding its parts, and giving it up. */
#pragma once

#include "server/http/request.h"

step_fn create_upload, part_begin, put_part, abort_upload;
