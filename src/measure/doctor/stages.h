/* The stages of a diagnosis, a file each, in the order in which they run. */
#pragma once

#include "measure/doctor/diagnosis.h"

void doctor_check_storage(diagnosis *x);
void doctor_check_software(diagnosis *x);
void doctor_check_locked_memory(diagnosis *x); /* a part of that, and the one check for s3:// */
void doctor_check_routes(diagnosis *x);

/* trial.c. These read to each GPU, through cuFile or by RDMA, and give the verdict. */
const char *doctor_try(diagnosis *x);
const char *doctor_try_remote(diagnosis *x);

tw_status doctor_bench(diagnosis *x, tw_error *error);

/* Adds `bottleneck` and `fallback` to a record's `details.bench`. `direct` says whether `gds`
 * bypasses the CPU. */
void doctor_summarise(json_t *results, bool direct, const training_preset *preset);
