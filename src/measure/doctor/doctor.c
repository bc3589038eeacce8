/* A diagnosis has three stages: checks, which read /proc and /sys and only explain; a trial read,
 * which gives the verdict; and the benchmark, if it is asked for. All run on one thread that may
 * hang, so each publishes a copy of the record, and the caller takes the latest at its deadline. */
#include "measure/doctor/doctor.h"

#include "measure/deadline.h"
#include "measure/doctor/stages.h"
#include "source/source.h"
#include "source/walk.h"
#include "store/store.h"

#include <errno.h>
#include <stdlib.h>
#include <strings.h>

static tw_status locate(diagnosis *x, tw_error *error)
{
    const char *address = x->options->address;
    const source_ops *source = source_of(address);
    tw_store *store = NULL;
    if (source->is_remote && x->options->bench) {
        return fail(error, TW_INVALID, "%s: --bench is for files; `tensorwell feed` measures S3",
                    address);
    }
    if (source->is_remote) {
        record_put(x->record, "details", "path", record_text(address));
        return TW_OK;
    }
    if (!source->is_file_tree) {
        TRY(tw_store_open(x->options->store, NULL, &store, error));
    } else {
        TRY(path_check(address, error));
    }
    struct stat info;
    bool found = realpath(store ? store->folder : address, x->path) && stat(x->path, &info) == 0;
    int code = errno;
    tw_store_close(store);
    if (!found) {
        return fail_errno(error, code, "%s", address);
    }
    if (!S_ISDIR(info.st_mode) && !S_ISREG(info.st_mode)) {
        return fail(error, TW_INVALID,
                    "%s is neither a file nor a folder; name where it is mounted", address);
    }
    memcpy(x->folder, x->path, sizeof x->folder);
    if (S_ISREG(info.st_mode)) {
        char *slash = strrchr(x->folder, '/');
        slash[slash == x->folder] = '\0';
    }
    record_put(x->record, "details", "path", record_text(x->path));
    return TW_OK;
}

static tw_status find_gpus(diagnosis *x, tw_error *error)
{
    const char *device = x->options->device;
    if (device && strcasecmp(device, "cpu") == 0) {
        return TW_OK;
    }
    tw_error cause;
    tw_status status = gpus_find(device, x->options->timeout_s, &x->task, &x->gpus, &cause);
    if (status == TW_INVALID) {
        return error_copy(error, &cause);
    }
    if (status != TW_OK) {
        diagnosis_add(x, "gpu", LEVEL_UNKNOWN, NULL, "%s", cause.message);
    }
    for (const gpu_identity *g = x->gpus.items; g < x->gpus.items + x->gpus.count; g++) {
        gpus_add(x->record, g);
        diagnosis_add(x, "gpu", LEVEL_OK, NULL, "cuda:%u is %s at %s", g->ordinal, g->model,
                      g->pci_bus);
    }
    return TW_OK;
}

static void *diagnose(void *context)
{
    diagnosis *x = context;
    if (locate(x, &x->error) != TW_OK || find_gpus(x, &x->error) != TW_OK) {
        return NULL;
    }
    if (source_of(x->options->address)->is_remote) {
        record_put(x->record, "details", "verdict", json_string(doctor_try_remote(x)));
        diagnosis_publish(x);
        return NULL;
    }
    doctor_check_storage(x);
    doctor_check_software(x);
    doctor_check_routes(x);
    diagnosis_publish(x);
    record_put(x->record, "details", "verdict", json_string(doctor_try(x)));
    diagnosis_publish(x);
    tw_error cause;
    tw_status status = x->options->bench ? doctor_bench(x, &cause) : TW_OK;
    if (status != TW_OK && status != TW_CANCELLED) {
        record_note(x->record, status == TW_CORRUPT ? "wrong_result" : NULL,
                    "The benchmark is not complete: %s.", cause.message);
    }
    if (status == TW_CORRUPT) {
        json_object_set_new(x->record, "status", json_string("failed"));
    } else if (status != TW_OK) {
        record_set_partial(x->record);
    }
    diagnosis_publish(x);
    return NULL;
}

tw_status doctor_run(const doctor_options *options, const record_origin *origin, const task *t,
                     json_t **record, tw_error *error)
{
    diagnosis *x = calloc(1, sizeof *x);
    if (!x) {
        return fail_memory(error);
    }
    x->options = options;
    x->task.report = t->report;
    x->record = record_new("doctor", origin);
    pthread_mutex_init(&x->mutex, NULL);
    record_put(x->record, "details", "verdict", json_string(VERDICT_UNPROVEN));
    record_put(x->record, "details", "checks", json_array());
    diagnosis_publish(x);
    bool stuck = false;
    deadline_outcome outcome =
        deadline_run(diagnose, x, options->timeout_s, t, &x->task.cancelled, &stuck);
    pthread_mutex_lock(&x->mutex);
    *record = json_deep_copy(x->published);
    pthread_mutex_unlock(&x->mutex);
    deadline_note(*record, outcome, options->timeout_s, stuck ? "the storage or the GPU" : NULL);
    if (stuck) {
        return TW_OK; // NOLINT(clang-analyzer-unix.Malloc): the thread keeps `x`
    }
    tw_status status = x->error.status != TW_OK ? error_copy(error, &x->error)
                       : *record                ? TW_OK
                                                : fail_memory(error);
    if (status != TW_OK) {
        json_decref(*record);
        *record = NULL;
    }
    for (size_t i = 0; i < BUFFER_COUNT(x->texts, buffer); i++) {
        buffer_free(&BUFFER_ITEMS(x->texts, buffer)[i]);
    }
    buffer_free(&x->texts);
    json_decref(x->record);
    json_decref(x->published);
    free(x);
    return status;
}
