/* All the kernels, as one module. */
#include "expand.cu"
#include "gather.cu"
#include "resample.cu"
#include "screen.cu"
