#pragma once

#include "measure/mark/bench.h"

__typeof__(product_prepare) burn_prepare, memory_test_prepare;
__typeof__(product_queue) burn_queue, memory_test_queue;
__typeof__(product_check) burn_check, memory_test_check;
