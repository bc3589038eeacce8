#pragma once

#include "measure/doctor/diagnosis.h"

/* Reads through cuFile on each GPU, and gives the verdict. */
const char *doctor_try(diagnosis *x);

/* Reads a little of what is at the address. */
tw_status doctor_try_path(diagnosis *x, const char *device, tw_path path, const char *address,
                          tw_transfer_stats *stats, tw_error *error);
