/* The list of paths, and the opening of an engine with those that work on its device. */
#include "base/fork.h"
#include "transfer/lane.h"

#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#define LANE_MIN_BYTES (2 * MIB)
#define LANE_MAX_BYTES (64 * MIB)
#define SLOT_MAX_BYTES (8 * MIB)

extern const path_ops mapped_path, staged_path, gds_path, rdma_path, host_path;

/* `auto` takes the first that suits a file, and else the device's general path. */
static const path_ops *const paths[] = {&mapped_path, &staged_path, &rdma_path, &gds_path,
                                        &host_path};
_Static_assert(COUNT_OF(paths) < PATHS_MAX, "every id is below PATHS_MAX, and 0 is `auto`");

const path_ops *path_find(tw_path id)
{
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        if (paths[i]->id == id) {
            return paths[i];
        }
    }
    return NULL;
}

tw_status path_parse(const char *name, tw_path *path, tw_error *error)
{
    *path = TW_PATH_AUTO;
    if (strcasecmp(name, "auto") == 0) {
        return TW_OK;
    }
    char names[16 * PATHS_MAX] = "auto";
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        if (strcasecmp(name, paths[i]->name) == 0) {
            *path = paths[i]->id;
            return TW_OK;
        }
        size_t at = strlen(names);
        snprintf(names + at, sizeof names - at, "%s%s", i + 1 < COUNT_OF(paths) ? ", " : " or ",
                 paths[i]->name);
    }
    return fail(error, TW_INVALID, "the path is \"%s\"; expected %s", name, names);
}

static tw_status start_path(const engine *e, const path_ops *path, tw_error *error)
{
    if (!path->needs_start) {
        return TW_OK;
    }
    gpu_enter(e->gpu);
    tw_status status = path->start(error);
    gpu_leave(e->gpu);
    return status;
}

void engine_offer_paths(engine *e, bool unlikely_too)
{
    for (const path_ops *const *p = e->paths; *p; p++) {
        const path_ops *path = *p;
        if (e->offered[path->id] || (path->needs_start && !unlikely_too && !path->is_likely())) {
            continue;
        }
        tw_error cause;
        e->offered[path->id] = start_path(e, path, &cause) == TW_OK;
        if (!e->offered[path->id]) {
            engine_note_fallback(e, &cause);
        }
    }
}

static bool works_on(const path_ops *path, const gpu *g)
{
    return g ? path->to_gpu : path->to_host;
}

static tw_status choose_paths(engine *e, const tw_transfer_options *options, tw_error *error)
{
    e->forced = path_find(options->path);
    if (!e->forced && options->path != TW_PATH_AUTO) {
        return fail(error, TW_INVALID, "there is no path number %d", (int)options->path);
    }
    TRY(gpu_open(options->device, &e->gpu, error));
    for (size_t i = 0, count = 0; i < COUNT_OF(paths); i++) {
        if (works_on(paths[i], e->gpu)) {
            e->paths[count++] = paths[i];
            e->general = paths[i]->needs_files || paths[i]->needs_server ? e->general : paths[i];
        }
    }
    if (!e->forced) {
        engine_offer_paths(e, false);
        return TW_OK;
    }
    if (!works_on(e->forced, e->gpu)) {
        return fail(error, TW_INVALID, "the path `%s` works on %s memory, but the device is %s",
                    e->forced->name, e->gpu ? "host" : "GPU", e->gpu ? "a GPU" : "the CPU");
    }
    return start_path(e, e->forced, error);
}

static tw_status open_lanes(engine *e, const tw_transfer_options *options, unsigned lanes,
                            tw_error *error)
{
    TRY(choose_paths(e, options, error));

    uint64_t ring_bytes = e->budget_bytes - engine_spare_bytes(e);
    lanes = (unsigned)clamp(ring_bytes / LANE_MIN_BYTES, 1, lanes);
    e->lane_bytes = align_down(MIN(ring_bytes / lanes, LANE_MAX_BYTES), MIB);
    e->cores = thread_cores();
    e->slot_bytes = MIN(e->lane_bytes, SLOT_MAX_BYTES);
    e->lanes = calloc(lanes, sizeof *e->lanes);
    if (!e->lanes) {
        return fail_memory(error);
    }
    while (e->lane_count < lanes) {
        TRY(lane_open(&e->lanes[e->lane_count++], e, error));
    }
    return TW_OK;
}

tw_status engine_open(engine *e, const tw_transfer_options *options, unsigned lanes,
                      tw_error *error)
{
    *e = (engine){.fork_generation = fork_generation(), .mutex = PTHREAD_MUTEX_INITIALIZER};
    TRY(engine_set_budget(e, options->memory_budget_bytes, error));
    return open_lanes(e, options, lanes, error);
}

tw_status engine_open_beside(engine *e, const engine *other, tw_error *error)
{
    *e = (engine){.fork_generation = fork_generation(),
                  .budget_bytes = other->budget_bytes,
                  .host_budget_bytes = other->host_budget_bytes,
                  .mutex = PTHREAD_MUTEX_INITIALIZER};
    return open_lanes(e, &(tw_transfer_options){0}, 1, error);
}

void engine_close(engine *e)
{
    worker_pool_close(&e->workers);
    gpu_enter(e->gpu);
    for (unsigned i = 0; i < e->lane_count; i++) {
        lane_close(&e->lanes[i]);
    }
    gpu_leave(e->gpu);
    free(e->lanes);
}
