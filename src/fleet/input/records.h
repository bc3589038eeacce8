#pragma once

#include "fleet/fleet.h"

/* Adds a run for each record of `mark`, `replay` or `doctor`. */
tw_status fleet_read_records(fleet *f, FILE *file, tw_error *error);
