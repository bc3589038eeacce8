#pragma once

#include "measure/doctor/diagnosis.h"

tw_status doctor_bench(diagnosis *x, tw_error *error);
