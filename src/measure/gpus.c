#include "measure/gpus.h"

#include "measure/deadline.h"
#include "record/record.h"

#include <stdlib.h>
#include <strings.h>

void gpus_add(json_t *record, const gpu_identity *identity)
{
    json_object_set_new(record, "driver", record_text(identity->driver));
    json_array_append_new(
        json_object_get(record, "gpus"),
        json_pack("{so so so so sI so}", "model", record_text(identity->model), "uuid",
                  record_text(identity->uuid), "form_factor", record_text(identity->form_factor),
                  "mig", record_text(identity->mig), "memory_bytes",
                  (json_int_t)identity->memory_bytes, "pci_bus", record_text(identity->pci_bus)));
}

void gpus_add_all(json_t *record)
{
    unsigned count = 0;
    monitor_count(&count, NULL);
    for (unsigned i = 0; i < count; i++) {
        gpu_identity identity;
        if (monitor_identify(i, &identity, NULL) == TW_OK) {
            gpus_add(record, &identity);
        }
    }
}

device_name device_name_of(const gpu_identity *identity)
{
    device_name name = {"cpu"};
    if (identity) {
        snprintf(name.text, sizeof name.text, "cuda:%u", identity->ordinal);
    }
    return name;
}

typedef struct search {
    long ordinal; /* or -1 for all */
    atomic_bool stop;
    gpu_list found;
    tw_error error;
} search;

static tw_status list_gpus(search *s, tw_error *error)
{
    unsigned count = 0;
    TRY(monitor_count(&count, error));
    if (s->ordinal >= MIN(count, GPUS_MAX)) {
        return fail(error, TW_GPU, "cuda:%ld: no such GPU; this process sees %u", s->ordinal,
                    count);
    }
    for (unsigned i = 0; i < MIN(count, GPUS_MAX); i++) {
        if (s->ordinal < 0 || s->ordinal == i) {
            TRY(monitor_identify(i, &s->found.items[s->found.count++], error));
        }
    }
    return TW_OK;
}

static void *run_search(void *context)
{
    search *s = context;
    list_gpus(s, &s->error);
    return NULL;
}

tw_status gpus_find(const char *device, double timeout_s, const task *t, gpu_list *found,
                    tw_error *error)
{
    long ordinal = -1;
    found->count = 0;
    if (device && strcasecmp(device, "cuda") != 0) {
        TRY(gpu_parse_device(device, &ordinal, error));
    }
    search *s = calloc(1, sizeof *s);
    if (!s) {
        return fail_memory(error);
    }
    s->ordinal = ordinal;
    bool stuck = false;
    deadline_run(run_search, s, timeout_s, t, &s->stop, &stuck);
    if (stuck) {
        // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): the thread keeps `s`
        return t->cancelled
                   ? fail_cancelled(error)
                   : fail(error, TW_TIMEOUT, "NVIDIA's driver gave no answer in %g s", timeout_s);
    }
    tw_status status = s->error.status == TW_OK ? TW_OK : error_copy(error, &s->error);
    if (status == TW_OK) {
        *found = s->found;
    }
    free(s);
    return status;
}
