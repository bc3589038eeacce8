#pragma once

#include "measure/doctor/diagnosis.h"

/* Gives the verdict. */
const char *doctor_try_remote(diagnosis *x);
