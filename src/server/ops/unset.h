/* Settings that no bucket here can have. Tools that describe a bucket ask for all of them, and get
 * what AWS says of a bucket in which they were never set. Setting one is refused. */
#pragma once

#include "server/http/request.h"

step_fn get_unset, delete_unset;
