#include "base/numbers.h"

#include <math.h>
#include <stdlib.h>

static int compare_numbers(const void *a, const void *b)
{
    return ORDER(*(const double *)a, *(const double *)b);
}

void sort_numbers(double *values, size_t count)
{
    if (count > 1) {
        qsort(values, count, sizeof *values, compare_numbers);
    }
}

double quantile_of(const double *sorted, size_t count, double share)
{
    if (count == 0) {
        return NAN;
    }
    double part = modf((double)(count - 1) * share, &share);
    const double *below = sorted + (size_t)share;
    return part == 0 || below[0] == below[1] ? below[0] : (1 - part) * below[0] + part * below[1];
}
