/* Which GPUs there are, and what their sensors say. Nothing here changes a GPU, or makes a
 * context on it. */
#pragma once

#include "gpu/gpu.h"

/* A text that is unknown is empty. */
typedef struct gpu_identity {
    unsigned ordinal; /* CUDA's */
    char model[128];
    char uuid[48];
    char form_factor[8];
    char mig[32];
    char pci_bus[20]; /* as sysfs spells it */
    char driver[80];
    uint64_t memory_bytes;

    /* NVML's handles, or NULL. They differ for a MIG slice. */
    void *slice;
    void *board;
} gpu_identity;

/* Of the GPUs that CUDA shows this process. TW_GPU if there is none. */
tw_status monitor_count(unsigned *count, tw_error *error);
tw_status monitor_identify(unsigned ordinal, gpu_identity *identity, tw_error *error);

/* Such as "SXM"; empty if the name does not show it. */
const char *monitor_form_factor(const char *model);

typedef enum sensor {
    SENSOR_SM_MHZ,
    SENSOR_MEMORY_MHZ,
    SENSOR_POWER_W,
    SENSOR_TEMPERATURE_C,
    SENSOR_THROTTLE, /* a set of `throttle` */
    SENSOR_PCIE_GENERATION,
    SENSOR_PCIE_LANES,
    SENSOR_PROCESSES,

    /* These change rarely, and take longer to ask for. */
    SENSOR_SM_MAX_MHZ,
    SENSOR_POWER_LIMIT_W,
    SENSOR_POWER_DEFAULT_LIMIT_W,
    SENSOR_PCIE_MAX_GENERATION,
    SENSOR_PCIE_MAX_LANES,
    SENSOR_MEMORY_USED_MIB,
    SENSOR_ECC_ENABLED,
    SENSOR_ECC_CORRECTED, /* since the driver was loaded */
    SENSOR_ECC_UNCORRECTED,
    SENSOR_ROWS_REMAPPED_CORRECTED,
    SENSOR_ROWS_REMAPPED_UNCORRECTED,
    SENSOR_REMAP_PENDING,
    SENSOR_REMAP_FAILED,
    SENSOR_COUNT,
} sensor;

#define SENSOR_QUICK_COUNT (SENSOR_PROCESSES + 1)
#define SENSOR_UNKNOWN (-1)

/* In the order of NVML's bits. */
typedef enum throttle {
    THROTTLE_IDLE = 1 << 0,
    THROTTLE_CLOCK_SETTING = 1 << 1,
    THROTTLE_POWER_CAP = 1 << 2,
    THROTTLE_HARDWARE = 1 << 3,
    THROTTLE_SYNC_BOOST = 1 << 4,
    THROTTLE_THERMAL = 1 << 5,
    THROTTLE_HARDWARE_THERMAL = 1 << 6,
    THROTTLE_POWER_BRAKE = 1 << 7,
} throttle;

typedef struct gpu_reading {
    int64_t values[SENSOR_COUNT];
} gpu_reading;

/* What NVML denies, or is not asked for, is SENSOR_UNKNOWN; so is all of an identity of zeros. */
gpu_reading monitor_read(const gpu_identity *identity, bool all);
