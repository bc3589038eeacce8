#pragma once

#include "measure/mark/bench.h"

__typeof__(product_prepare) fp8_prepare;
__typeof__(product_queue) fp8_queue;
__typeof__(product_check) fp8_check;
