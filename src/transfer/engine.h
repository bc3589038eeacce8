/* The transfer engine moves lists of byte ranges to host or GPU memory.
 *
 * Every path does one thing: it makes a span of a file addressable by the processor at the
 * destination. One gather, a kernel or a loop on the host, then copies each range to its place and
 * computes its checksum. So scattering, alignment and verification exist once, for all paths.
 *
 * A lane works for one thread, and synchronously. Overlap comes from running several lanes, each
 * with its own stream, I/O queue and slot; the slots together are the pinned ring.
 *
 * setup.c opens and closes an engine, and job.c reads with it. */
#pragma once

#include "base/threads.h"
#include "gpu/gpu.h"
#include "source/dataset.h"

#include <pthread.h>

#define BUDGET_MIN_BYTES (16 * MIB)
#define PATHS_MAX 8 /* every tw_path is below it */

typedef enum counter {
    COUNT_MAPPED,
    COUNT_STAGED,
    COUNT_GDS,
    COUNT_GDS_COMPAT,
    COUNT_HOST,
    COUNT_RDMA,
    COUNT_UCX_TCP,
    COUNT_UCX_SHM,
    COUNT_LATER, /* the path counts them itself, once they have come */
    COUNTERS,
} counter;

typedef struct lane lane;
typedef struct path_ops path_ops;

typedef struct engine {
    /* Set at open. */
    const gpu *gpu; /* NULL for host memory */
    unsigned fork_generation;
    const path_ops *paths[PATHS_MAX]; /* those that work on the device, and then NULL */
    const path_ops *general;          /* the one of them that takes any bytes */
    const path_ops *forced;           /* NULL for `auto` */
    uint64_t budget_bytes;
    uint64_t host_budget_bytes; /* the same, but a default is not divided among the host's ranks */
    uint64_t lane_bytes;        /* what one lane may pin */
    uint64_t slot_bytes;
    bool stages_for_gpu; /* its user sends on what it puts in host memory, which counts as staged */
    unsigned lane_count;
    lane *lanes;
    worker_pool workers; /* for a transfer, whose lanes have no threads of their own */

    /* For the thread that has set them, between jobs. */
    unsigned cores; /* that it may use. The workers may be older than that limit */
    interrupter stop;
    pthread_t stop_thread;
    int64_t stop_due_ns;

    /* Shared by the lanes. */
    atomic_bool cancelled;          /* makes reads in progress give up, until it is cleared */
    atomic_bool offered[PATHS_MAX]; /* by id: whether `auto` may take the path */
    _Atomic uint64_t moved_bytes[COUNTERS];

    /* Under `mutex`. */
    pthread_mutex_t mutex;
    uint64_t pinned_bytes;
    tw_transfer_stats stats; /* all but the counts of bytes */
} engine;

/* Zeros may be closed too. `lanes` is a wish: a small budget allows fewer. */
tw_status engine_open(engine *e, const tw_transfer_options *options, unsigned lanes,
                      tw_error *error);

/* One lane for host memory, with another engine's budget, which is slow to find anew. */
tw_status engine_open_beside(engine *e, const engine *other, tw_error *error);
void engine_close(engine *e);

/* For engine_open. 0 stands for the default. */
tw_status engine_set_budget(engine *e, uint64_t bytes, tw_error *error);

/* Starts the paths that `auto` may take. engine_open has done so for the likely ones. */
void engine_offer_paths(engine *e, bool unlikely_too);

/* In the child of a fork, its rings, connections and pinned pages are the parent's. */
bool engine_is_inherited(const engine *e);
tw_status engine_check_process(const engine *e, tw_error *error);

/* The lanes take an eighth of the budget. The rest is for whoever uses the engine to share out. */
static inline uint64_t engine_spare_bytes(const engine *e)
{
    return e->budget_bytes - e->budget_bytes / 8;
}

/* Has the calling thread ask `stop` now and then while it works for the engine. */
void engine_watch(engine *e, interrupter stop);

/* It fits an interrupter. */
bool engine_is_cancelled(void *e);

void engine_clear_stats(engine *e);

/* With a dataset, those of its source too. */
void engine_get_stats(engine *e, const dataset *d, tw_transfer_stats *stats);
void engine_note_fallback(engine *e, const tw_error *reason);

/* Counts memory that is pinned, or with a negative size unpinned. */
void engine_count_pinned(engine *e, int64_t bytes);

/* Whether all of the process's engines together stay within the default budget with this more.
 * Pages that all the host's ranks pin take memory once, so those may fill the undivided budget. */
bool engine_may_pin(uint64_t bytes, bool shared_by_ranks);

/* Memory on the engine's device. The calling thread must have entered the GPU, if there is one. */
typedef struct device_memory {
    uint64_t address;
    uint64_t size;
} device_memory;

/* Makes it `size` bytes at least, and keeps nothing that it held. */
tw_status device_reserve(const gpu *g, device_memory *memory, uint64_t size, tw_error *error);
void device_free(const gpu *g, device_memory *memory);

/* `name` is as in the documentation, in any letter case. */
tw_status path_parse(const char *name, tw_path *path, tw_error *error);

/* ---- Reading ---- */

#define RANGE_IN_MEMORY UINT32_MAX

typedef enum range_check {
    CHECK_NONE,
    CHECK_VERIFY,    /* against `crc` */
    CHECK_COMPUTE,   /* into `crc` */
    CHECK_WITH_NEXT, /* the next range goes on where this ends, and its `crc` covers both */
} range_check;

typedef struct range {
    uint64_t offset; /* in the file; or an address that the device can read */
    uint64_t target;
    uint32_t file; /* or RANGE_IN_MEMORY */
    uint32_t size;
    uint32_t crc;
    range_check check;

    /* These bytes at either end count towards the checksum, but are not delivered. */
    uint32_t trim_front;
    uint32_t trim_back;

    uint64_t sample; /* to name in an error */
} range;

typedef struct route route;

/* Returns once every range is in place and checked. `via` may be NULL if all are in memory. The
 * calling thread must have entered the GPU, if there is one. */
tw_status engine_read(engine *e, unsigned lane_index, route *via, range *ranges, size_t count,
                      tw_error *error);

/* Appends the ranges that put a sample at `target`. */
static inline void ranges_add_sample(buffer *ranges, const dataset *d, uint64_t sample,
                                     uint64_t target)
{
    range_check check = d->ops->is_checksummed ? CHECK_VERIFY : CHECK_NONE;
    uint64_t size = 0;
    for (const location *l = dataset_first(d, sample); l; l = dataset_next(d, l)) {
        range *r = BUFFER_PUSH(ranges, range);
        if (r) {
            *r = (range){l->offset, target + size, l->file, l->size, l->crc, check, 0, 0, sample};
        }
        size += l->size;
    }
}

static inline void ranges_add_copy(buffer *ranges, uint64_t source, uint64_t target, uint64_t size)
{
    for (uint64_t at = 0; at < size; at += GIB) {
        range *r = BUFFER_PUSH(ranges, range);
        if (r) {
            *r = (range){source + at, target + at, RANGE_IN_MEMORY,
                         .size = (uint32_t)MIN(size - at, GIB)};
        }
    }
}
