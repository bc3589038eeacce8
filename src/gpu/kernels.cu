/* All the kernels, as one module. */
#include "gather.cu"
#include "resample.cu"
