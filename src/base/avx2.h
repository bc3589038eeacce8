/* A second copy of a hot function, for x86 processors from about 2013 on. GCC's target_clones would
 * choose between the copies before the sanitizers have started. */
#pragma once

#include <stdbool.h>

#ifdef __x86_64__
/* All that the function calls is compiled into it. */
#define FOR_AVX2 __attribute__((target("avx2,fma,bmi2,lzcnt"), flatten))
#define HAS_AVX2()                                                                                 \
    (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&                            \
     __builtin_cpu_supports("bmi2"))
#else
#define FOR_AVX2
#define HAS_AVX2() false
#endif
