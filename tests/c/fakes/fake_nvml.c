/* A healthy card under load, unless a trait says otherwise. A slice's board denies every query. */
#include "fake_gpu.h"

#include <nvml.h>
#include <stdio.h>
#include <string.h>

/* A handle points to the first byte of its card's UUID. */
static char cards[] = "tu";

static nvmlReturn_t answer(void)
{
    return fake_card_has("mig") ? NVML_ERROR_NO_PERMISSION : NVML_SUCCESS;
}

static unsigned is_in_use(nvmlDevice_t device)
{
    return fake.contexts >> ((char *)device - cards) & 1;
}

#define GIVES(signature, out, value)                                                               \
    nvmlReturn_t signature                                                                         \
    {                                                                                              \
        *(out) = (value);                                                                          \
        return answer();                                                                           \
    }

GIVES(nvmlDeviceGetClockInfo(nvmlDevice_t device, nvmlClockType_t type, unsigned *clock), clock,
      type == NVML_CLOCK_SM ? 1500 : 2600)
GIVES(nvmlDeviceGetMaxClockInfo(nvmlDevice_t device, nvmlClockType_t type, unsigned *clock), clock,
      1980)
GIVES(nvmlDeviceGetPowerUsage(nvmlDevice_t device, unsigned *power), power, 349600)
GIVES(nvmlDeviceGetEnforcedPowerLimit(nvmlDevice_t device, unsigned *limit), limit,
      fake_card_has("power_lowered") ? 250000 : 350000)
GIVES(nvmlDeviceGetPowerManagementDefaultLimit(nvmlDevice_t device, unsigned *defaultLimit),
      defaultLimit, 350000)
GIVES(nvmlDeviceGetTemperature(nvmlDevice_t device, nvmlTemperatureSensors_t sensorType,
                               unsigned *temp),
      temp, 61)
GIVES(nvmlDeviceGetCurrentClocksThrottleReasons(nvmlDevice_t device,
                                                unsigned long long *clocksThrottleReasons),
      clocksThrottleReasons,
      fake_card_has("overheats") ? nvmlClocksEventReasonSwThermalSlowdown
                                 : nvmlClocksEventReasonSwPowerCap)
GIVES(nvmlDeviceGetCurrPcieLinkGeneration(nvmlDevice_t device, unsigned *currLinkGen), currLinkGen,
      5)
GIVES(nvmlDeviceGetCurrPcieLinkWidth(nvmlDevice_t device, unsigned *currLinkWidth), currLinkWidth,
      fake_card_has("eight_lanes") ? 8 : 16)
GIVES(nvmlDeviceGetGpuMaxPcieLinkGeneration(nvmlDevice_t device, unsigned *maxLinkGenDevice),
      maxLinkGenDevice, 5)
GIVES(nvmlDeviceGetMaxPcieLinkWidth(nvmlDevice_t device, unsigned *maxLinkWidth), maxLinkWidth, 16)
GIVES(nvmlDeviceGetComputeRunningProcesses(nvmlDevice_t device, unsigned *infoCount,
                                           nvmlProcessInfo_t *infos),
      infoCount, (fake_card_has("latecomer") ? 2 : 1) * is_in_use(device))
GIVES(nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory), &memory->used,
      fake_card_has("hidden_neighbour") ? 1ULL << 30 : 0)
GIVES(nvmlDeviceGetEccMode(nvmlDevice_t device, nvmlEnableState_t *current,
                           nvmlEnableState_t *pending),
      current, NVML_FEATURE_ENABLED)
GIVES(nvmlDeviceGetTotalEccErrors(nvmlDevice_t device, nvmlMemoryErrorType_t errorType,
                                  nvmlEccCounterType_t counterType, unsigned long long *eccCounts),
      eccCounts, fake_card_has("bad_memory") ? is_in_use(device) : 0)

nvmlReturn_t nvmlInit(void)
{
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlSystemGetDriverVersion(char *version, unsigned length)
{
    snprintf(version, length, "580.1");
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByUUID(const char *uuid, nvmlDevice_t *device)
{
    *device = (nvmlDevice_t)&cards[uuid[5] == '5'];
    return strstr(uuid, fake_card_has("mig") ? "MIG-" : "GPU-") ? NVML_SUCCESS
                                                                : NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetDeviceHandleFromMigDeviceHandle(nvmlDevice_t migDevice,
                                                          nvmlDevice_t *device)
{
    *device = migDevice;
    return fake_card_has("mig") ? NVML_SUCCESS : NVML_ERROR_INVALID_ARGUMENT;
}

nvmlReturn_t nvmlDeviceGetRemappedRows(nvmlDevice_t device, unsigned *corrRows, unsigned *uncRows,
                                       unsigned *isPending, unsigned *failureOccurred)
{
    *corrRows = *failureOccurred = 0;
    *uncRows = *isPending = fake_card_has("remap_pending");
    return answer();
}

GIVES(nvmlDeviceGetPcieReplayCounter(nvmlDevice_t device, unsigned *value), value,
      5 + (fake_card_has("bad_links") ? 3 * is_in_use(device) : 0))
GIVES(nvmlEventSetCreate(nvmlEventSet_t *set), set, (nvmlEventSet_t)cards)

nvmlReturn_t nvmlEventSetFree(nvmlEventSet_t set)
{
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceRegisterEvents(nvmlDevice_t device, unsigned long long eventTypes,
                                      nvmlEventSet_t set)
{
    return answer();
}

nvmlReturn_t nvmlEventSetWait(nvmlEventSet_t set, nvmlEventData_t *data, unsigned timeoutms)
{
    static unsigned calls;
    data->eventData = 74;
    return fake_card_has("bad_links") && calls++ == 0 ? NVML_SUCCESS : NVML_ERROR_TIMEOUT;
}

nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t device, int valuesCount,
                                      nvmlFieldValue_t *values)
{
    for (nvmlFieldValue_t *f = values; f < values + valuesCount; f++) {
        f->nvmlReturn = f->scopeId < 2 ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
        f->valueType = NVML_VALUE_TYPE_UNSIGNED_LONG_LONG;
        f->value.ullVal = 9 + (fake_card_has("bad_links") ? is_in_use(device) : 0);
    }
    return answer();
}
