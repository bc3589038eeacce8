/* Saying in a record which GPUs did the work. */
#pragma once

#include "base/task.h"
#include "gpu/monitor.h"

#include <jansson.h>

/* Adds a GPU to `gpus`, and sets `driver`. */
void gpus_add(json_t *record, const gpu_identity *identity);

/* The same for each GPU that CUDA would show this process. Adds nothing without a driver. */
void gpus_add_all(json_t *record);

typedef struct device_name {
    char text[32];
} device_name;

/* Such as "cuda:1"; "cpu" for NULL. */
device_name device_name_of(const gpu_identity *identity);

typedef struct gpu_list {
    unsigned count;
    gpu_identity items[GPUS_MAX];
} gpu_list;

/* The GPU that `device` names, such as "cuda:1"; or all, for "cuda" and NULL. A driver that does
 * not answer in time is TW_TIMEOUT. */
tw_status gpus_find(const char *device, double timeout_s, const task *t, gpu_list *found,
                    tw_error *error);
