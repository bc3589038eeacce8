/* All the kernels, as one module. */
#include "baseline.cu"
#include "expand.cu"
#include "gather.cu"
#include "resample.cu"
#include "screen.cu"
#include "yuv.cu"
