/* POST /bucket?batch: JSON Lines name objects or ranges, and a tar brings them back in that order.
 * Tensorwell's own client uses the packed form, which costs less. All are looked up in one state of
 * the catalog before the first byte goes out. */
#pragma once

#include "server/http/request.h"

step_fn read_batch;
