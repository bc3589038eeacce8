#pragma once

#include "measure/doctor/diagnosis.h"

void doctor_check_routes(diagnosis *x);
