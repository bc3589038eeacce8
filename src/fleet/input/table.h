#pragma once

#include "fleet/fleet.h"

/* Adds a run for each row of a CSV table. */
tw_status fleet_read_table(fleet *f, FILE *file, tw_error *error);
