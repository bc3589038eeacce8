/* The table of tests, in the order in which they run. */
#pragma once

#include "measure/mark/bench.h"

#define MARK_TEST_COUNT 8
extern const mark_test mark_tests[MARK_TEST_COUNT];

static inline bool mark_test_runs(const mark_test *test, const mark_options *options)
{
    return !test->is_asked_for || test->is_asked_for(options);
}
