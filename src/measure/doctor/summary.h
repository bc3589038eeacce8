/* What follows from the rows of doctor's benchmark. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

/* Adds `bottleneck` and `fallback` to a record's `details.bench`. `direct` says whether `gds`
 * bypasses the CPU. */
void doctor_summarise(json_t *results, bool direct);
