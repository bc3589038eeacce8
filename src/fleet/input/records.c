#include "fleet/input/records.h"

#include "base/clock.h"
#include "fleet/input/runs.h"
#include "fleet/warnings.h"
#include "record/cell.h"
#include "record/read.h"

#include <stdlib.h>

#define GPUS_MAX 80

typedef struct gpu_nodes {
    const node *gpus[GPUS_MAX];
    unsigned count;
} gpu_nodes;

typedef struct setting {
    const char *name;
    const char *value;
    double no_key; /* so that a sort goes by the name */
} setting;

typedef struct record_reader {
    fleet *fleet;
    buffer hardware;
    buffer gpu;
    buffer last_settings; /* which are mostly the next record's too */
    json_t *settings;
} record_reader;

static slice field(const node *object, const char *name)
{
    /* The text lies in the reader's own copy of the line. */
    slice text = node_text(node_member(object, name));
    return text.size > 0 ? cell_tidy((char *)text.data, text.size) : text;
}

static const char *text_in(const node *object, const char *name)
{
    return node_text(node_member(object, name)).data;
}

static int compare_texts(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

/* Lists settings with names like "slo.ttft_ms", and leaves out what is null. */
static void flatten(const node *whole, const char *prefix, buffer *pairs, pool *memory)
{
    bool listed = whole && whole->type == NODE_LIST;
    size_t index = 0;
    for (const node *p = node_next(whole, NULL); p; p = node_next(whole, p), index++) {
        const char *name =
            listed ? pool_printf(memory, "%s.%zu", prefix, index)
                   : pool_printf(memory, "%s%s%s", prefix, prefix[0] ? "." : "", p->name.data);
        double number = node_number(p);
        if (p->type == NODE_LIST || p->type == NODE_OBJECT) {
            flatten(p, name, pairs, memory);
        } else if (p->type == NODE_TEXT ? p->text.size > 0 : !slice_is(p->text, "null")) {
            setting one = {name, isnan(number) ? pool_text(memory, p->text.data)
                                               : pool_printf(memory, "%.15g", number)};
            LIST_ADD(*pairs, one);
        }
    }
}

static json_t *take_settings(record_reader *r, const node *settings)
{
    slice text = settings ? settings->text : slice_of("");
    if (!r->settings || !slice_equal(text, buffer_slice(&r->last_settings))) {
        pool memory = {0};
        buffer pairs = {0};
        flatten(settings, "", &pairs, &memory);
        LIST_SORT(pairs, setting, no_key, 1, name);
        json_decref(r->settings);
        r->settings = json_object();
        FOR_EACH (const setting, pair, pairs) {
            json_object_set_new(r->settings, pair->name, json_string(pair->value));
        }
        buffer_free(&pairs);
        pool_free(&memory);
        buffer_set(&r->last_settings, text);
    }
    return r->settings;
}

static void name_hardware(buffer *name, const node *record, const gpu_nodes *gpus)
{
    buffer_clear(name);
    if (gpus->count == 0) {
        const char *type = text_in(record, "instance_type");
        buffer_printf(name, UNKNOWN_GPU "%s%s", type[0] ? " in " : "", type);
    }
    if (gpus->count > 1) {
        buffer_printf(name, "%ux ", gpus->count);
    }
    for (size_t i = 0, start = name->size; i < gpus->count; i++) {
        const node *gpu = gpus->gpus[i];
        size_t end = name->size;
        buffer_add_text(name, i > 0 ? " and " : "");
        size_t own = name->size;
        hardware_add_name(name, text_in(gpu, "model"), text_in(gpu, "form_factor"),
                          text_in(gpu, "mig"));
        if (i > 0 && !name->failed &&
            memmem(name->data + start, end - start, name->data + own, name->size - own)) {
            name->size = end;
        }
    }
}

/* False unless each GPU has a UUID. */
static bool name_gpus(buffer *name, const gpu_nodes *gpus)
{
    const char *uuids[GPUS_MAX];
    for (size_t i = 0; i < gpus->count; i++) {
        uuids[i] = text_in(gpus->gpus[i], "uuid");
        if (!uuids[i][0]) {
            return false;
        }
    }
    qsort(uuids, gpus->count, sizeof *uuids, compare_texts);
    for (size_t i = 0; i < gpus->count; i++) {
        buffer_add_text(name, i > 0 ? "+" : "");
        buffer_add_text(name, uuids[i]);
    }
    return gpus->count > 0;
}

static run_state judge_record(fleet *f, const node *record)
{
    const char *status = text_in(record, "status");
    const char *doubt = strcmp(status, "ok") != 0 ? status : NULL;
    const char *trait = NULL;
    const node *flags = node_member(record, "flags");
    for (const node *item = node_next(flags, NULL); item; item = node_next(flags, item)) {
        const char *flag = node_text(item).data;
        if (strcmp(flag, "wrong_result") == 0) {
            fleet_warn_here(f, "failed", "Runs that computed a wrong result");
            return RUN_WRONG;
        }
        /* An unsteady GPU is what its renter gets, and leaving it out would flatter the fleet. */
        *(strcmp(flag, "noisy") == 0 || strcmp(flag, "unsettled") == 0 ? &trait : &doubt) = flag;
    }
    if (strcmp(status, "failed") == 0) {
        fleet_warn_here(f, "failed", "Failed runs, which give no figures");
        return RUN_FAILED;
    }
    bool kept = !doubt || f->options.keep_flagged;
    if (doubt || trait) {
        char what[160];
        snprintf(what, sizeof what, "Runs marked \"%.60s\", %s", doubt ? doubt : trait,
                 kept ? "kept" : "left out unless you give --keep-flagged");
        fleet_warn_here(f, "flagged", what);
    }
    return kept ? RUN_VALID : RUN_DOUBTFUL;
}

static health_set health_of(const node *record)
{
    const node *words = node_member(node_member(record, "details"), "health");
    health_set found = 0;
    for (const node *word = node_next(words, NULL); word; word = node_next(words, word)) {
        found |= health_named(node_text(word));
    }
    return found;
}

/* `replay` knows where a GPU sits only if it found the GPU in its own machine. */
static bool is_of_a_remote_server(const node *record, const gpu_nodes *gpus)
{
    const node *bus = gpus->count > 0 ? node_member(gpus->gpus[0], "pci_bus") : NULL;
    return slice_is(field(record, "kind"), "replay") &&
           (gpus->count == 0 || (bus && bus->type != NODE_TEXT));
}

static run_input describe(record_reader *r, const node *record, const gpu_nodes *gpus)
{
    const node *price = node_member(record, "price");
    int64_t ns = 0;
    bool dated = cell_time(field(record, "time"), 0, &ns) == CELL_READ;
    name_hardware(&r->hardware, record, gpus);
    return (run_input){
        .kind = field(record, "kind"),
        .hardware = slice_of(buffer_text(&r->hardware)),
        .gpus = gpus->count,
        .settings = take_settings(r, node_member(record, "settings")),
        .provider = field(record, "provider"),
        .allocation = field(record, "allocation"),
        .host = field(node_member(record, "host"), "name"),
        .driver = field(record, "driver"),
        .region = field(record, "region"),
        .instance_type = field(record, "instance_type"),
        .price_date = field(price, "date"),
        .price_terms = field(price, "terms"),
        .usd_per_hour = node_number(node_member(price, "usd_per_hour")),
        .health = health_of(record),
        .host_is_client = is_of_a_remote_server(record, gpus),
        .time_s = dated ? ns / NS_PER_S : NO_TIME,
    };
}

static tw_status add_record(record_reader *r, const node *record, tw_error *error)
{
    fleet *f = r->fleet;
    const node *listed = node_member(record, "gpus");
    gpu_nodes gpus;
    gpus.count = 0;
    for (const node *gpu = node_next(listed, NULL); gpu; gpu = node_next(listed, gpu)) {
        if (gpus.count == GPUS_MAX) {
            return fail(error, TW_INVALID, "the record has over %d GPUs", GPUS_MAX);
        }
        gpus.gpus[gpus.count++] = gpu;
    }
    run_input e = describe(r, record, &gpus);
    if (!runs_include(f, &e)) {
        return TW_OK;
    }
    buffer_clear(&r->gpu);
    if (!name_gpus(&r->gpu, &gpus)) {
        if (e.allocation.size == 0) {
            fleet_warn_unread(f, "missing_gpu", "Records with no UUID and no allocation, left out");
            return TW_OK;
        }
        fleet_warn_here(f, "no_uuid", "Records with no UUID, whose allocation stands for the GPU");
        buffer_printf(&r->gpu, "allocation %.*s%s%.*s", SLICE_ARG(e.allocation),
                      e.provider.size ? " at " : "", SLICE_ARG(e.provider));
    }
    e.gpu = buffer_slice(&r->gpu);
    e.state = judge_record(f, record);
    if (r->gpu.failed || r->hardware.failed) {
        return fail_memory(error);
    }
    TRY(runs_add(f, &e, error));
    const node *metrics = node_member(record, "metrics");
    for (const node *p = node_next(metrics, NULL); p; p = node_next(metrics, p)) {
        TRY(runs_add_value(f, p->name.data, node_number(p), error));
    }
    return TW_OK;
}

static tw_status visit(void *context, const node *record, uint64_t line, tw_error *error)
{
    record_reader *r = context;
    slice id = field(record, "id");
    r->fleet->line = line;
    if (!record) {
        fleet_warn_unread(r->fleet, "cut_off", "Lines that are cut off or damaged, left out");
    } else if (id.size > 0 && runs_seen_before(r->fleet, cell_digest(id))) {
        fleet_warn_here(r->fleet, "duplicate", "Duplicate records, counted once");
    } else {
        return add_record(r, record, error);
    }
    return TW_OK;
}

tw_status fleet_read_records(fleet *f, FILE *file, tw_error *error)
{
    record_reader r = {f};
    f->line = 0;
    tw_status status = records_read(file, f->source, visit, &r, error);
    if (status == TW_OK && f->line == 0) {
        fleet_warn(f, "empty", "Empty files", "%s", f->source);
    }
    buffer_free(&r.hardware);
    buffer_free(&r.gpu);
    json_decref(r.settings);
    buffer_free(&r.last_settings);
    return status;
}
