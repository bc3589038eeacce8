/* Order statistics. */
#pragma once

#include <stddef.h>

/* For qsort. */
#define ORDER(a, b) (((a) > (b)) - ((a) < (b)))

void sort_numbers(double *values, size_t count);

/* Interpolates between neighbours, as R's and NumPy's defaults do. NAN for no values. */
double quantile_of(const double *sorted, size_t count, double share);
