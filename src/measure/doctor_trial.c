/* The checks only explain. Whether the path is direct is decided here, by a real read. */
#include "measure/doctor_exam.h"

#include "gpu/direct.h"
#include "measure/doctor_mover.h"

#include <inttypes.h>

#define TRIAL_BYTES (4 * MIB)

/* From best to worst. */
typedef enum outcome {
    DIRECT,
    UNPROVEN,
    INDIRECT
} outcome;

static tw_status read_some(exam *x, mover *m, const char *address, tw_transfer_stats *stats,
                           tw_error *error)
{
    TRY(mover_open(m, address, (interrupter){task_is_cancelled, &x->task}, error));
    const dataset *d = m->objects->dataset;
    extract e = {0};
    for (uint64_t i = 0; i < d->count && e.size < TRIAL_BYTES; i++) {
        uint64_t size = MIN(dataset_sample_bytes(d, i), TRIAL_BYTES);
        e = size > e.size ? (extract){i, 0, size} : e;
    }
    if (e.size == 0) {
        return fail(error, TW_NOT_FOUND, "%s holds no bytes", address);
    }
    TRY(mover_read(m, &e, 1, error));
    tw_transfer_get_stats(m->transfer, stats);
    /* A remote source has no file to compare with, and checks what arrives itself. */
    return d->ops->fetch ? TW_OK : mover_verify_read(m, &e, 1, error);
}

tw_status doctor_try_path(exam *x, const char *device, tw_path path, const char *address,
                          tw_transfer_stats *stats, tw_error *error)
{
    const gpu *g = NULL;
    *stats = (tw_transfer_stats){.struct_size = sizeof *stats};
    TRY(gpu_open(device, &g, error));
    mover m = {{sizeof m.options, x->options->store, device, path}};
    gpu_enter(g);
    tw_status status = read_some(x, &m, address, stats, error);
    mover_close(&m);
    gpu_leave(g);
    if (status == TW_CORRUPT) {
        json_object_set_new(x->record, "status", json_string("failed"));
        record_note(x->record, "wrong_result", "%s: %s.", device, error->message);
    }
    return status;
}

static outcome try_cufile(exam *x, const char *device, const char *address)
{
    tw_transfer_stats stats;
    tw_error error;
    tw_status status = doctor_try_path(x, device, TW_PATH_GDS, address, &stats, &error);
    if (status != TW_OK) {
        bool refused = status == TW_UNSUPPORTED;
        exam_find(x, "transfer", refused ? LEVEL_BLOCKS : LEVEL_UNKNOWN, NULL, "to %s: %s", device,
                  error.message);
        return refused ? INDIRECT : UNPROVEN;
    }
    if (stats.gds_compat_bytes == 0) {
        exam_find(x, "transfer", LEVEL_OK,
                  direct_is_likely() ? NULL : "Set TENSORWELL_GDS=1, so that `auto` takes it",
                  "to %s: cuFile's counters show that %" PRIu64 " bytes bypassed the CPU", device,
                  stats.gds_bytes);
        return DIRECT;
    }
    if (!direct_can_prove()) {
        exam_find(x, "transfer", LEVEL_UNKNOWN, "Install cuFile 1.15 or newer",
                  "to %s: cuFile read the bytes, but has no counters to show which way", device);
        return UNPROVEN;
    }
    exam_find(x, "transfer", LEVEL_BLOCKS, NULL,
              "to %s: cuFile read the bytes in compatibility mode, through the CPU", device);
    return INDIRECT;
}

static void try_fallback(exam *x, const char *device, const char *address)
{
    tw_transfer_stats stats;
    tw_error error;
    if (doctor_try_path(x, device, TW_PATH_AUTO, address, &stats, &error) == TW_OK) {
        exam_find(x, "fallback", LEVEL_OK, NULL, "to %s: the bytes arrived intact by `%s`", device,
                  stats.host_bytes     ? "host"
                  : stats.staged_bytes ? "staged"
                  : stats.mapped_bytes ? "mapped"
                                       : "gds");
    } else {
        exam_find(x, "fallback", LEVEL_UNKNOWN, NULL, "to %s: %s", device, error.message);
    }
}

static void check_library(exam *x)
{
    tw_error error;
    const gpu *g = NULL;
    char device[32];
    snprintf(device, sizeof device, "cuda:%u", x->cards.cards[0].ordinal);
    if (gpu_open(device, &g, NULL) != TW_OK) {
        return;
    }
    gpu_enter(g);
    if (direct_start(&error) == TW_OK) {
        exam_find(x, "cufile", LEVEL_OK, NULL, "the library starts");
    } else {
        exam_find(x, "cufile", LEVEL_BLOCKS,
                  "Install libcufile, or `pip install nvidia-cufile`, and put its folder on "
                  "LD_LIBRARY_PATH",
                  "%s", error.message);
    }
    gpu_leave(g);
}

const char *doctor_try(exam *x)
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
    if (x->cards.count > 0) {
        check_library(x);
    } else {
        try_fallback(x, "cpu", address);
    }
    for (unsigned i = 0; i < x->cards.count && !x->task.cancelled; i++) {
        char device[32];
        snprintf(device, sizeof device, "cuda:%u", x->cards.cards[i].ordinal);
        outcome found = try_cufile(x, device, address);
        if (found != DIRECT) {
            try_fallback(x, device, address);
        }
        x->direct |= i == 0 && found == DIRECT;
        worst = MAX(worst, found);
        exam_publish(x);
    }
    scratch_remove(&s);
    if (x->cards.count == 0) {
        return VERDICT_NO_GPU;
    }
    if (worst == DIRECT && !x->task.cancelled) {
        return VERDICT_DIRECT;
    }
    return exam_is_blocked(x) ? VERDICT_INDIRECT : VERDICT_UNPROVEN;
}
