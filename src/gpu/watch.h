/* What goes wrong on a GPU during a run: XID events, NVLink errors and PCIe replays. */
#pragma once

#include "gpu/monitor.h"

#define WATCH_XIDS_MAX 32

/* A count that NVML denies is SENSOR_UNKNOWN. */
typedef struct gpu_watch {
    void *events;
    int64_t nvlink_errors; /* replays and recoveries */
    int64_t pcie_replays;
    int64_t xid_count;
    uint64_t xids[WATCH_XIDS_MAX];
} gpu_watch;

void watch_start(gpu_watch *w, const gpu_identity *identity);

/* Leaves in it what happened since the start. */
void watch_end(gpu_watch *w, const gpu_identity *identity);
