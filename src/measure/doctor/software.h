#pragma once

#include "measure/doctor/diagnosis.h"

void doctor_check_software(diagnosis *x);
void doctor_check_locked_memory(diagnosis *x);
