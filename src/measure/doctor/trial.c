/* The checks only explain. Whether the path is direct is decided here, by a real read. */
#include "gpu/direct.h"
#include "measure/doctor/device_io.h"
#include "measure/doctor/stages.h"
#include "rdma/rdma.h"

#include <inttypes.h>

#define TRIAL_BYTES (4 * MIB)

/* From best to worst. */
typedef enum outcome {
    DIRECT,
    UNPROVEN,
    INDIRECT
} outcome;

static tw_status read_some(diagnosis *x, device_io *m, const char *address,
                           tw_transfer_stats *stats, tw_error *error)
{
    TRY(device_io_open(m, address, (interrupter){task_is_cancelled, &x->task}, error));
    const dataset *d = m->objects->dataset;
    object_range e = {0};
    for (uint64_t i = 0; i < d->count && e.size < TRIAL_BYTES; i++) {
        uint64_t size = MIN(dataset_sample_bytes(d, i), TRIAL_BYTES);
        e = size > e.size ? (object_range){i, 0, size} : e;
    }
    if (e.size == 0) {
        return fail(error, TW_NOT_FOUND, "%s holds no bytes", address);
    }
    TRY(device_io_read(m, &e, 1, error));
    tw_transfer_get_stats(m->transfer, stats);
    /* A remote source has no file to compare with, and checks what arrives itself. */
    return d->ops->is_remote ? TW_OK : device_io_verify_read(m, &e, 1, error);
}

/* Reads a little of what is at the address. */
static tw_status try_path(diagnosis *x, const char *device, tw_path path, const char *address,
                          tw_transfer_stats *stats, tw_error *error)
{
    const gpu *g = NULL;
    *stats = (tw_transfer_stats){.struct_size = sizeof *stats};
    TRY(gpu_open(device, &g, error));
    device_io m = {{sizeof m.options, x->options->store, device, path}};
    gpu_enter(g);
    tw_status status = read_some(x, &m, address, stats, error);
    device_io_close(&m);
    gpu_leave(g);
    if (status == TW_CORRUPT) {
        json_object_set_new(x->record, "status", json_string("failed"));
        record_note(x->record, "wrong_result", "%s: %s.", device, error->message);
    }
    return status;
}

static outcome try_cufile(diagnosis *x, const char *device, const char *address)
{
    tw_transfer_stats stats;
    tw_error error;
    tw_status status = try_path(x, device, TW_PATH_GDS, address, &stats, &error);
    if (status != TW_OK) {
        bool refused = status == TW_UNSUPPORTED;
        diagnosis_add(x, "transfer", refused ? LEVEL_BLOCKS : LEVEL_UNKNOWN, NULL, "to %s: %s",
                      device, error.message);
        return refused ? INDIRECT : UNPROVEN;
    }
    if (stats.gds_compat_bytes == 0) {
        diagnosis_add(x, "transfer", LEVEL_OK,
                      direct_is_likely() ? NULL : "Set TENSORWELL_GDS=1, so that `auto` takes it",
                      "to %s: cuFile's counters show that %" PRIu64 " bytes bypassed the CPU",
                      device, stats.gds_bytes);
        return DIRECT;
    }
    if (!direct_can_prove()) {
        diagnosis_add(x, "transfer", LEVEL_UNKNOWN, "Install cuFile 1.15 or newer",
                      "to %s: cuFile read the bytes, but has no counters to show which way",
                      device);
        return UNPROVEN;
    }
    diagnosis_add(x, "transfer", LEVEL_BLOCKS, NULL,
                  "to %s: cuFile read the bytes in compatibility mode, through the CPU", device);
    return INDIRECT;
}

static void try_fallback(diagnosis *x, const char *device, const char *address)
{
    tw_transfer_stats stats;
    tw_error error;
    if (try_path(x, device, TW_PATH_AUTO, address, &stats, &error) == TW_OK) {
        diagnosis_add(x, "fallback", LEVEL_OK, NULL, "to %s: the bytes arrived intact by `%s`",
                      device,
                      stats.host_bytes     ? "host"
                      : stats.staged_bytes ? "staged"
                      : stats.mapped_bytes ? "mapped"
                                           : "gds");
    } else {
        diagnosis_add(x, "fallback", LEVEL_UNKNOWN, NULL, "to %s: %s", device, error.message);
    }
}

static void check_library(diagnosis *x)
{
    tw_error error;
    const gpu *g = NULL;
    if (gpu_open(device_name_of(x->gpus.items).text, &g, NULL) != TW_OK) {
        return;
    }
    gpu_enter(g);
    if (direct_start(&error) == TW_OK) {
        diagnosis_add(x, "cufile", LEVEL_OK, NULL, "the library starts");
    } else {
        diagnosis_add(x, "cufile", LEVEL_BLOCKS,
                      "Install libcufile, or `pip install nvidia-cufile`, and put its folder on "
                      "LD_LIBRARY_PATH",
                      "%s", error.message);
    }
    gpu_leave(g);
}

const char *doctor_try(diagnosis *x)
{
    scratch s = {0};
    const char *address = x->options->address;
    /* Listing a large folder would take long, so the data there is only the second choice. */
    bool is_folder = strcmp(x->path, x->folder) == 0;
    if (is_folder && !x->options->dataset &&
        scratch_make(&s, x->folder, TRIAL_BYTES, &x->task, NULL) == TW_OK) {
        address = s.data;
    }
    outcome worst = DIRECT;
    if (x->gpus.count > 0) {
        check_library(x);
    } else {
        try_fallback(x, "cpu", address);
    }
    for (unsigned i = 0; i < x->gpus.count && !x->task.cancelled; i++) {
        device_name device = device_name_of(&x->gpus.items[i]);
        outcome found = try_cufile(x, device.text, address);
        if (found != DIRECT) {
            try_fallback(x, device.text, address);
        }
        x->direct |= i == 0 && found == DIRECT;
        worst = MAX(worst, found);
        diagnosis_publish(x);
    }
    scratch_remove(&s);
    if (x->gpus.count == 0) {
        return VERDICT_NO_GPU;
    }
    if (worst == DIRECT && !x->task.cancelled) {
        return VERDICT_DIRECT;
    }
    return x->blocked ? VERDICT_INDIRECT : VERDICT_UNPROVEN;
}

/* ---- For an s3:// address: a read by the path `rdma`, and what UCX made of it ---- */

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
        if (try_path(x, device, TW_PATH_RDMA, address, &stats, &error) == TW_OK) {
            direct &= judge(x, device, &stats);
        } else if (try_path(x, device, TW_PATH_AUTO, address, &stats, &x->error) == TW_OK) {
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
