/* The CUDA driver's functions. Only this folder includes NVIDIA's headers. */
#pragma once

#include "base/base.h"
#include "base/library.h"
#include "gpu/numa.h"

#include <cuda.h>

#define DRIVER_FUNCTIONS(X)                                                                        \
    X(cuInit)                                                                                      \
    X(cuDriverGetVersion)                                                                          \
    X(cuGetErrorString)                                                                            \
    X(cuDeviceGetCount)                                                                            \
    X(cuDeviceGet)                                                                                 \
    X(cuDeviceGetName)                                                                             \
    X(cuDeviceGetUuid_v2)                                                                          \
    X(cuDeviceTotalMem)                                                                            \
    X(cuDeviceGetPCIBusId)                                                                         \
    X(cuEventElapsedTime)                                                                          \
    X(cuDeviceGetAttribute)                                                                        \
    X(cuDevicePrimaryCtxRetain)                                                                    \
    X(cuCtxPushCurrent)                                                                            \
    X(cuCtxPopCurrent)                                                                             \
    X(cuCtxGetStreamPriorityRange)                                                                 \
    X(cuThreadExchangeStreamCaptureMode)                                                           \
    X(cuModuleLoadData)                                                                            \
    X(cuModuleGetFunction)                                                                         \
    X(cuLaunchKernel)                                                                              \
    X(cuMemAlloc)                                                                                  \
    X(cuMemFree)                                                                                   \
    X(cuMemHostRegister)                                                                           \
    X(cuMemHostUnregister)                                                                         \
    X(cuMemHostGetDevicePointer)                                                                   \
    X(cuMemcpyHtoDAsync)                                                                           \
    X(cuMemcpyDtoHAsync)                                                                           \
    X(cuMemcpyDtoDAsync)                                                                           \
    X(cuCtxSynchronize)                                                                            \
    X(cuStreamSynchronize)                                                                         \
    X(cuMemcpyDtoH)                                                                                \
    X(cuStreamCreateWithPriority)                                                                  \
    X(cuStreamDestroy)                                                                             \
    X(cuStreamQuery)                                                                               \
    X(cuEventCreate)                                                                               \
    X(cuEventDestroy)                                                                              \
    X(cuEventRecord)                                                                               \
    X(cuEventQuery)

typedef struct driver_functions {
    DRIVER_FUNCTIONS(LIBRARY_FIELD)
} driver_functions;

extern driver_functions driver;

struct gpu {
    int ordinal;
    char name[128];
    CUuuid uuid;
    numa_node node;
    CUcontext context;
    CUmodule module;
    CUfunction gather;
    CUfunction resample;
    CUfunction expand;
    uint64_t gather_tables;
};

/* The first call loads and starts the driver, as all else needs. */
tw_status driver_count_gpus(int *count, tw_error *error);

tw_status driver_check(CUresult result, const char *action, tw_error *error);

/* Loads a library of the CUDA toolkit, such as "libcublas": version 13 if the driver can run that,
 * and else 12. */
tw_status driver_load_library(const char *name, const library_symbol *symbols, size_t count,
                              void *table, tw_error *error);
