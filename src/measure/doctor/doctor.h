/* Says whether data can reach the GPU directly, as docs/guides/doctor.md describes. */
#pragma once

#include "base/task.h"
#include "measure/doctor/options.h"
#include "record/record.h"

/* Fails, with no record, if the address or the device is wrong. The options must last as long as
 * the program. */
tw_status doctor_run(const doctor_options *options, const record_origin *origin, const task *t,
                     json_t **record, tw_error *error);
