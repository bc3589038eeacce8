#include "gpu/monitor.h"

#include "base/text.h"
#include "gpu/driver.h"

#include <ctype.h>
#include <nvml.h>
#include <pthread.h>
#include <stdio.h>

#define NVML_FUNCTIONS(X)                                                                          \
    X(nvmlInit)                                                                                    \
    X(nvmlSystemGetDriverVersion)                                                                  \
    X(nvmlDeviceGetHandleByUUID)                                                                   \
    X(nvmlDeviceGetDeviceHandleFromMigDeviceHandle)                                                \
    X(nvmlDeviceGetClockInfo)                                                                      \
    X(nvmlDeviceGetMaxClockInfo)                                                                   \
    X(nvmlDeviceGetPowerUsage)                                                                     \
    X(nvmlDeviceGetEnforcedPowerLimit)                                                             \
    X(nvmlDeviceGetPowerManagementDefaultLimit)                                                    \
    X(nvmlDeviceGetTemperature)                                                                    \
    X(nvmlDeviceGetCurrentClocksThrottleReasons)                                                   \
    X(nvmlDeviceGetCurrPcieLinkGeneration)                                                         \
    X(nvmlDeviceGetCurrPcieLinkWidth)                                                              \
    X(nvmlDeviceGetGpuMaxPcieLinkGeneration)                                                       \
    X(nvmlDeviceGetMaxPcieLinkWidth)                                                               \
    X(nvmlDeviceGetComputeRunningProcesses)                                                        \
    X(nvmlDeviceGetMemoryInfo_v2)                                                                  \
    X(nvmlDeviceGetEccMode)                                                                        \
    X(nvmlDeviceGetTotalEccErrors)                                                                 \
    X(nvmlDeviceGetRemappedRows)

#define PROCESSES_MAX 256
#define MW_PER_W 1000

_Static_assert(THROTTLE_POWER_CAP == nvmlClocksEventReasonSwPowerCap &&
                   THROTTLE_POWER_BRAKE == nvmlClocksThrottleReasonHwPowerBrakeSlowdown,
               "the bits are NVML's");

typedef struct nvml_functions {
    NVML_FUNCTIONS(LIBRARY_FIELD)
} nvml_functions;

static nvml_functions nvml;
static bool started;
static pthread_once_t start_once = PTHREAD_ONCE_INIT;

static void start(void)
{
#define SYMBOL(name) LIBRARY_SYMBOL(nvml_functions, name, false)
    static const library_symbol symbols[] = {NVML_FUNCTIONS(SYMBOL)};
    started = library_load("libnvidia-ml.so.1", symbols, COUNT_OF(symbols), &nvml, NULL) == TW_OK &&
              nvml.nvmlInit() == NVML_SUCCESS;
}

tw_status monitor_count(unsigned *count, tw_error *error)
{
    int found = 0;
    TRY(driver_count_gpus(&found, error));
    *count = (unsigned)found;
    return found > 0 ? TW_OK : fail(error, TW_GPU, "there is no NVIDIA GPU to use");
}

static void name_uuid(gpu_identity *identity, const char *kind, const CUuuid *uuid)
{
    char digits[2 * sizeof *uuid];
    hex_encode(uuid, sizeof *uuid, digits);
    snprintf(identity->uuid, sizeof identity->uuid, "%s-%.8s-%.4s-%.4s-%.4s-%.12s", kind, digits,
             digits + 8, digits + 12, digits + 16, digits + 20);
}

/* NVML may number the GPUs in another order, so only the UUID joins the two. */
static bool find_in_nvml(gpu_identity *identity, const char *kind, const CUuuid *uuid)
{
    nvmlDevice_t found = NULL;
    name_uuid(identity, kind, uuid);
    if (!started || nvml.nvmlDeviceGetHandleByUUID(identity->uuid, &found) != NVML_SUCCESS) {
        return false;
    }
    identity->slice = identity->board = found;
    if (nvml.nvmlDeviceGetDeviceHandleFromMigDeviceHandle(found, &found) == NVML_SUCCESS) {
        identity->board = found;
    }
    return true;
}

/* No query gives this. The boards for SXM sockets that do not say so are named here in full. */
const char *monitor_form_factor(const char *model)
{
    static const char *const socketed[] = {"NVIDIA H100 80GB HBM3", "NVIDIA H100", "NVIDIA H800",
                                           "NVIDIA H200",           "NVIDIA H20",  "NVIDIA B200"};
    static const char *const spelt_out[] = {"SXM", "NVL", "PCIe"};
    for (size_t i = 0; i < COUNT_OF(spelt_out); i++) {
        if (strcasestr(model, spelt_out[i])) {
            return spelt_out[i];
        }
    }
    for (size_t i = 0; i < COUNT_OF(socketed); i++) {
        if (strcmp(model, socketed[i]) == 0) {
            return "SXM";
        }
    }
    return "";
}

tw_status monitor_identify(unsigned ordinal, gpu_identity *identity, tw_error *error)
{
    *identity = (gpu_identity){.ordinal = ordinal};
    CUdevice device = 0;
    CUuuid uuid = {0};
    size_t memory_bytes = 0;
    TRY(driver_check(driver.cuDeviceGet(&device, (int)ordinal), "find the GPU", error));
    TRY(driver_check(driver.cuDeviceGetUuid_v2(&uuid, device), "identify the GPU", error));
    driver.cuDeviceGetName(identity->model, sizeof identity->model, device);
    driver.cuDeviceTotalMem(&memory_bytes, device);
    driver.cuDeviceGetPCIBusId(identity->pci_bus, sizeof identity->pci_bus, device);
    identity->memory_bytes = memory_bytes;
    for (char *c = identity->pci_bus; *c; c++) {
        *c = (char)tolower((uint8_t)*c);
    }
    char *mig = strstr(identity->model, " MIG ");
    if (mig) {
        snprintf(identity->mig, sizeof identity->mig, "%s", mig + strlen(" MIG "));
        *mig = '\0';
    }
    snprintf(identity->form_factor, sizeof identity->form_factor, "%s",
             monitor_form_factor(identity->model));

    pthread_once(&start_once, start);
    if (started) {
        nvml.nvmlSystemGetDriverVersion(identity->driver, sizeof identity->driver);
    }
    if (find_in_nvml(identity, "MIG", &uuid) && !mig) {
        snprintf(identity->mig, sizeof identity->mig, "unknown");
    }
    if (!identity->mig[0]) {
        find_in_nvml(identity, "GPU", &uuid);
    }
    return TW_OK;
}

static int64_t ask(nvmlReturn_t (*query)(nvmlDevice_t, unsigned *), nvmlDevice_t board,
                   unsigned unit)
{
    unsigned value = 0;
    return query(board, &value) == NVML_SUCCESS ? (int64_t)((value + unit / 2) / unit)
                                                : SENSOR_UNKNOWN;
}

static int64_t ask_clock(__typeof__(nvmlDeviceGetClockInfo) *query, nvmlDevice_t board,
                         nvmlClockType_t clock)
{
    unsigned mhz = 0;
    return query(board, clock, &mhz) == NVML_SUCCESS ? (int64_t)mhz : SENSOR_UNKNOWN;
}

static int64_t ask_errors(nvmlDevice_t board, nvmlMemoryErrorType_t type)
{
    unsigned long long count = 0;
    return nvml.nvmlDeviceGetTotalEccErrors(board, type, NVML_VOLATILE_ECC, &count) == NVML_SUCCESS
               ? (int64_t)count
               : SENSOR_UNKNOWN;
}

static void read_quick(const gpu_identity *identity, int64_t *values)
{
    nvmlDevice_t board = identity->board;
    values[SENSOR_SM_MHZ] = ask_clock(nvml.nvmlDeviceGetClockInfo, board, NVML_CLOCK_SM);
    values[SENSOR_MEMORY_MHZ] = ask_clock(nvml.nvmlDeviceGetClockInfo, board, NVML_CLOCK_MEM);
    values[SENSOR_POWER_W] = ask(nvml.nvmlDeviceGetPowerUsage, board, MW_PER_W);
    values[SENSOR_PCIE_GENERATION] = ask(nvml.nvmlDeviceGetCurrPcieLinkGeneration, board, 1);
    values[SENSOR_PCIE_LANES] = ask(nvml.nvmlDeviceGetCurrPcieLinkWidth, board, 1);
    unsigned degrees = 0;
    if (nvml.nvmlDeviceGetTemperature(board, NVML_TEMPERATURE_GPU, &degrees) == NVML_SUCCESS) {
        values[SENSOR_TEMPERATURE_C] = degrees;
    }
    unsigned long long reasons = 0;
    if (nvml.nvmlDeviceGetCurrentClocksThrottleReasons(board, &reasons) == NVML_SUCCESS) {
        values[SENSOR_THROTTLE] = (int64_t)(reasons & UINT32_MAX);
    }
    nvmlProcessInfo_t processes[PROCESSES_MAX];
    unsigned count = PROCESSES_MAX;
    if (nvml.nvmlDeviceGetComputeRunningProcesses(identity->slice, &count, processes) ==
        NVML_SUCCESS) {
        values[SENSOR_PROCESSES] = count;
    }
}

static void read_slow(const gpu_identity *identity, int64_t *values)
{
    nvmlDevice_t board = identity->board;
    values[SENSOR_SM_MAX_MHZ] = ask_clock(nvml.nvmlDeviceGetMaxClockInfo, board, NVML_CLOCK_SM);
    values[SENSOR_POWER_LIMIT_W] = ask(nvml.nvmlDeviceGetEnforcedPowerLimit, board, MW_PER_W);
    values[SENSOR_POWER_DEFAULT_LIMIT_W] =
        ask(nvml.nvmlDeviceGetPowerManagementDefaultLimit, board, MW_PER_W);
    values[SENSOR_PCIE_MAX_GENERATION] = ask(nvml.nvmlDeviceGetGpuMaxPcieLinkGeneration, board, 1);
    values[SENSOR_PCIE_MAX_LANES] = ask(nvml.nvmlDeviceGetMaxPcieLinkWidth, board, 1);
    values[SENSOR_ECC_CORRECTED] = ask_errors(board, NVML_MEMORY_ERROR_TYPE_CORRECTED);
    values[SENSOR_ECC_UNCORRECTED] = ask_errors(board, NVML_MEMORY_ERROR_TYPE_UNCORRECTED);
    nvmlMemory_v2_t memory = {.version = nvmlMemory_v2};
    if (nvml.nvmlDeviceGetMemoryInfo_v2(identity->slice, &memory) == NVML_SUCCESS) {
        values[SENSOR_MEMORY_USED_MIB] = (int64_t)(memory.used / MIB);
    }
    nvmlEnableState_t ecc[2];
    if (nvml.nvmlDeviceGetEccMode(board, &ecc[0], &ecc[1]) == NVML_SUCCESS) {
        values[SENSOR_ECC_ENABLED] = ecc[0] == NVML_FEATURE_ENABLED;
    }
    unsigned rows[4];
    if (nvml.nvmlDeviceGetRemappedRows(board, &rows[0], &rows[1], &rows[2], &rows[3]) ==
        NVML_SUCCESS) {
        for (size_t i = 0; i < COUNT_OF(rows); i++) {
            values[SENSOR_ROWS_REMAPPED_CORRECTED + i] = rows[i];
        }
    }
}

gpu_reading monitor_read(const gpu_identity *identity, bool all)
{
    gpu_reading reading;
    for (size_t i = 0; i < SENSOR_COUNT; i++) {
        reading.values[i] = SENSOR_UNKNOWN;
    }
    if (identity->board) {
        read_quick(identity, reading.values);
    }
    if (identity->board && all) {
        read_slow(identity, reading.values);
    }
    return reading;
}
