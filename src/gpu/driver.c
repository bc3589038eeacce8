#include "gpu/driver.h"

#include <pthread.h>
#include <stdio.h>

driver_functions driver;

static pthread_once_t load_once = PTHREAD_ONCE_INIT;
static tw_error load_outcome;

tw_status driver_check(CUresult result, const char *action, tw_error *error)
{
    if (result == CUDA_SUCCESS) {
        return TW_OK;
    }
    const char *cause = NULL;
    driver.cuGetErrorString(result, &cause);
    tw_status status = result == CUDA_ERROR_OUT_OF_MEMORY ? TW_NO_MEMORY : TW_GPU;
    return fail(error, status, "cannot %s: %s (CUDA error %d)", action, cause ? cause : "unknown",
                (int)result);
}

static void load(void)
{
#define SYMBOL(name) LIBRARY_SYMBOL(driver_functions, name, false)
    static const library_symbol symbols[] = {DRIVER_FUNCTIONS(SYMBOL)};
    tw_error cause;
    if (library_load("libcuda.so.1", symbols, COUNT_OF(symbols), &driver, &cause) != TW_OK ||
        driver_check(driver.cuInit(0), "start the driver", &cause) != TW_OK) {
        error_set(&load_outcome, TW_GPU, "there is no NVIDIA GPU to use (%s)", cause.message);
    }
}

tw_status driver_count_gpus(int *count, tw_error *error)
{
    pthread_once(&load_once, load);
    if (load_outcome.status != TW_OK) {
        return error_copy(error, &load_outcome);
    }
    return driver_check(driver.cuDeviceGetCount(count), "count the GPUs", error);
}

tw_status driver_load_library(const char *name, const library_symbol *symbols, size_t count,
                              void *table, tw_error *error)
{
    int version = 0;
    driver.cuDriverGetVersion(&version);
    tw_status status = TW_UNSUPPORTED;
    for (int major = version >= 13000 ? 13 : 12; major >= 12 && status != TW_OK; major--) {
        char file[64];
        snprintf(file, sizeof file, "%s.so.%d", name, major);
        status = library_load(file, symbols, count, table, error);
    }
    return status;
}
