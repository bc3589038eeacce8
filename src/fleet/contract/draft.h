#pragma once

#include "fleet/fleet.h"

/* A commented contract that the fleet's most measured GPU and workloads meet. */
tw_status contract_draft(FILE *out, const fleet *f, tw_error *error);
