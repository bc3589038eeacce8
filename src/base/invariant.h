/* Checks of the program's own logic. Unlike `assert`, they stay on in release builds.
 *
 * A broken invariant means that the code is wrong, and going on could write something wrong to a
 * store. So the process ends, which a store survives. Never use this for bad input, damaged data or
 * a failed system call: those are errors, and go back to the caller. */
#pragma once

#include <stdio.h>
#include <stdlib.h>

#define INVARIANT(condition)                                                                       \
    (__builtin_expect(!!(condition), 1) ? (void)0 : invariant_fail(#condition, __func__))

__attribute__((cold)) _Noreturn static inline void invariant_fail(const char *condition,
                                                                  const char *function)
{
    fprintf(stderr, "tensorwell: internal error in %s: `%s` does not hold; please report this\n",
            function, condition);
    abort();
}
