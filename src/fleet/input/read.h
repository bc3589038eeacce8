#pragma once

#include "fleet/fleet.h"

/* Adds the runs in a file, or in the files under a folder or a prefix. */
tw_status fleet_read(fleet *f, const char *address, tw_error *error);
