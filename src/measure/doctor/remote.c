/* For an s3:// address: a real read by the path `rdma`, and what UCX made of it. */
#include "measure/doctor/remote.h"

#include "measure/doctor/software.h"
#include "measure/doctor/trial.h"
#include "rdma/rdma.h"

#include <stdio.h>

/* Returns whether the bytes bypassed the CPU. */
static bool judge(diagnosis *x, const char *device, const tw_transfer_stats *stats)
{
    const char *name = stats->ucx_transport;
    record_put(x->record, "details", "ucx_transport", record_text(name));
    if (stats->rdma_bytes == 0) {
        diagnosis_add(x, "transfer", LEVEL_BLOCKS,
                      "RDMA needs a card on both machines, and a UCX with verbs that UCX_TLS and "
                      "UCX_NET_DEVICES let use it",
                      "to %s: UCX used %s, which is %s and not RDMA", device, name,
                      stats->ucx_shm_bytes ? "shared memory" : "TCP");
        return false;
    }
    if (x->gpus.count > 0 && !stats->ucx_in_gpu) {
        diagnosis_add(
            x, "transfer", LEVEL_BLOCKS,
            "Use a UCX that is built with CUDA, and load nvidia-peermem or the open driver",
            "to %s: UCX used RDMA over %s, but into host memory", device, name);
        return false;
    }
    diagnosis_add(x, "transfer", LEVEL_OK, NULL, "to %s: UCX used RDMA over %s", device, name);
    return rdma_has_card();
}

const char *doctor_try_remote(diagnosis *x)
{
    if (rdma_has_card()) {
        diagnosis_add(x, "rdma_card", LEVEL_OK, NULL, "there is an InfiniBand or RoCE card");
    } else {
        diagnosis_add(x, "rdma_card", LEVEL_BLOCKS, NULL,
                      "there is no InfiniBand or RoCE card, so `auto` takes HTTP");
    }
    doctor_check_locked_memory(x);
    bool direct = true;
    for (unsigned i = 0; i < MAX(x->gpus.count, 1) && !x->task.cancelled; i++) {
        device_name name = device_name_of(x->gpus.count ? &x->gpus.items[i] : NULL);
        const char *device = name.text;
        tw_transfer_stats stats;
        tw_error error;
        const char *address = x->options->address;
        if (doctor_try_path(x, device, TW_PATH_RDMA, address, &stats, &error) == TW_OK) {
            direct &= judge(x, device, &stats);
        } else if (doctor_try_path(x, device, TW_PATH_AUTO, address, &stats, &x->error) == TW_OK) {
            diagnosis_add(x, "transfer", LEVEL_BLOCKS, NULL, "to %s: %s", device, error.message);
            diagnosis_add(x, "fallback", LEVEL_OK, NULL, "to %s: the bytes arrived over HTTP",
                          device);
            direct = false;
        }
        diagnosis_publish(x);
    }
    return x->gpus.count == 0  ? VERDICT_NO_GPU
           : x->task.cancelled ? VERDICT_UNPROVEN
           : direct            ? VERDICT_DIRECT
                               : VERDICT_INDIRECT;
}
