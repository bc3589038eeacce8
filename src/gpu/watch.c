#include "gpu/watch.h"

#include "base/library.h"

#include <nvml.h>
#include <pthread.h>

/* Apart from the monitor's table, so that a driver that lacks one still gives its sensors. */
#define WATCH_FUNCTIONS(X)                                                                         \
    X(nvmlEventSetCreate)                                                                          \
    X(nvmlEventSetFree)                                                                            \
    X(nvmlEventSetWait)                                                                            \
    X(nvmlDeviceRegisterEvents) X(nvmlDeviceGetPcieReplayCounter) X(nvmlDeviceGetFieldValues)

typedef struct watch_functions {
    WATCH_FUNCTIONS(LIBRARY_FIELD)
} watch_functions;

static watch_functions nvml;
static bool loaded;
static pthread_once_t load_once = PTHREAD_ONCE_INIT;

static void load(void)
{
#define SYMBOL(name) LIBRARY_SYMBOL(watch_functions, name, false)
    static const library_symbol symbols[] = {WATCH_FUNCTIONS(SYMBOL)};
    loaded = library_load("libnvidia-ml.so.1", symbols, COUNT_OF(symbols), &nvml, NULL) == TW_OK;
}

/* Of two fields, on the first `links` links. */
static int64_t sum_fields(nvmlDevice_t board, unsigned first, unsigned second, unsigned links)
{
    nvmlFieldValue_t fields[2 * NVML_NVLINK_MAX_LINKS] = {0};
    for (unsigned i = 0; i < 2 * links; i++) {
        fields[i] = (nvmlFieldValue_t){
            .fieldId = i % 2 ? second : first, .scopeId = i / 2, .nvmlReturn = NVML_ERROR_UNKNOWN};
    }
    int64_t sum = SENSOR_UNKNOWN;
    bool answered = nvml.nvmlDeviceGetFieldValues(board, (int)(2 * links), fields) == NVML_SUCCESS;
    for (const nvmlFieldValue_t *f = fields; answered && f < fields + (size_t)2 * links; f++) {
        if (f->nvmlReturn == NVML_SUCCESS) {
            uint64_t count =
                f->valueType == NVML_VALUE_TYPE_UNSIGNED_INT ? f->value.uiVal : f->value.ullVal;
            sum = MAX(sum, 0) + (int64_t)(count & UINT32_MAX);
        }
    }
    return sum;
}

/* Hopper has a counter for each link, and older GPUs have totals. */
static int64_t count_nvlink_errors(nvmlDevice_t board)
{
    int64_t count = sum_fields(board, NVML_FI_DEV_NVLINK_ERROR_DL_REPLAY,
                               NVML_FI_DEV_NVLINK_ERROR_DL_RECOVERY, NVML_NVLINK_MAX_LINKS);
    return count >= 0 ? count
                      : sum_fields(board, NVML_FI_DEV_NVLINK_REPLAY_ERROR_COUNT_TOTAL,
                                   NVML_FI_DEV_NVLINK_RECOVERY_ERROR_COUNT_TOTAL, 1);
}

static int64_t count_pcie_replays(nvmlDevice_t board)
{
    unsigned count = 0;
    return nvml.nvmlDeviceGetPcieReplayCounter(board, &count) == NVML_SUCCESS ? (int64_t)count
                                                                              : SENSOR_UNKNOWN;
}

void watch_start(gpu_watch *w, const gpu_identity *identity)
{
    *w = (gpu_watch){NULL, SENSOR_UNKNOWN, SENSOR_UNKNOWN, SENSOR_UNKNOWN};
    pthread_once(&load_once, load);
    nvmlEventSet_t events = NULL;
    if (!loaded || !identity->board) {
        return;
    }
    w->nvlink_errors = count_nvlink_errors(identity->board);
    w->pcie_replays = count_pcie_replays(identity->board);
    if (nvml.nvmlEventSetCreate(&events) == NVML_SUCCESS) {
        w->events = events;
        w->xid_count = nvml.nvmlDeviceRegisterEvents(identity->board, nvmlEventTypeXidCriticalError,
                                                     events) == NVML_SUCCESS
                           ? 0
                           : SENSOR_UNKNOWN;
    }
}

static int64_t since(int64_t before, int64_t now)
{
    return now >= before ? now - before : SENSOR_UNKNOWN;
}

void watch_end(gpu_watch *w, const gpu_identity *identity)
{
    if (w->nvlink_errors >= 0) {
        w->nvlink_errors = since(w->nvlink_errors, count_nvlink_errors(identity->board));
    }
    if (w->pcie_replays >= 0) {
        w->pcie_replays = since(w->pcie_replays, count_pcie_replays(identity->board));
    }
    nvmlEventData_t event = {0};
    while (w->xid_count >= 0 && w->xid_count < WATCH_XIDS_MAX &&
           nvml.nvmlEventSetWait(w->events, &event, 1) == NVML_SUCCESS) {
        w->xids[w->xid_count++] = event.eventData;
    }
    if (w->events) {
        nvml.nvmlEventSetFree(w->events);
        w->events = NULL;
    }
}
