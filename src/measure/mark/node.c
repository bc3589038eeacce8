/* The steps: start to watch each GPU, run each GPU's tests, copy between pairs, and end the watch.
 * Each step has a deadline, since a sick driver may never answer. */
#include "measure/mark/node.h"

#include "base/threads.h"
#include "measure/deadline.h"
#include "measure/mark/peers.h"
#include "measure/mark/report.h"

#include <math.h>
#include <stdlib.h>

#define WATCH_TIMEOUT_S 10

typedef struct node_job {
    gpu_list gpus;
    mark_options options;
    const record_origin *origin;
    const task *task;
    atomic_bool stop;
    bool left_behind; /* a thread that is stuck still has the job */
    gpu_watch watches[GPUS_MAX];
    json_t *records[GPUS_MAX];
    peer_results peers;
} node_job;

static void *start_watches(void *context)
{
    node_job *n = context;
    for (unsigned i = 0; i < n->gpus.count; i++) {
        watch_start(&n->watches[i], &n->gpus.items[i]);
    }
    return NULL;
}

static void *end_watches(void *context)
{
    node_job *n = context;
    for (unsigned i = 0; i < n->gpus.count; i++) {
        watch_end(&n->watches[i], &n->gpus.items[i]);
    }
    return NULL;
}

static void *copy_pairs(void *context)
{
    node_job *n = context;
    peers_measure(&n->gpus, n->options.copy_bytes, &n->stop, &n->peers);
    return NULL;
}

static tw_status mark_one(void *context, unsigned worker, size_t index, tw_error *error)
{
    node_job *n = context;
    if (!n->task->cancelled || index == 0) {
        n->records[index] = mark_gpu(&n->gpus.items[index], &n->options, n->origin, n->task);
    }
    return TW_OK;
}

/* Returns whether its results may be read. */
static bool run_step(node_job *n, void *(*step)(void *), double seconds)
{
    bool stuck = false;
    n->stop = false;
    deadline_run(step, n, seconds, n->task, &n->stop, &stuck);
    n->left_behind |= stuck;
    return !stuck;
}

/* MIG slices cannot reach each other. */
static bool has_pairs(const node_job *n)
{
    for (unsigned i = 0; i < n->gpus.count; i++) {
        if (n->gpus.items[i].mig[0]) {
            return false;
        }
    }
    return n->gpus.count > 1 && !n->task->cancelled && !deadline_left_threads();
}

json_t *mark_node(const gpu_list *gpus, const mark_options *options, const record_origin *origin,
                  const task *t)
{
    node_job *n = calloc(1, sizeof *n);
    if (!n) {
        return NULL;
    }
    n->gpus = *gpus;
    n->options = *options;
    n->origin = origin;
    n->task = t;
    double watch_s = fmin(WATCH_TIMEOUT_S, options->timeout_s);
    unsigned at_once = options->one_at_a_time ? 1 : MIN(gpus->count, THREADS_MAX);
    bool watched = run_step(n, start_watches, watch_s);
    parallel_for(gpus->count, at_once, mark_one, n, NULL);
    bool paired = has_pairs(n);
    bool pairs_hung = paired && !run_step(n, copy_pairs, options->timeout_s);
    watched = watched && run_step(n, end_watches, watch_s);
    json_t *records = json_array();
    for (unsigned i = 0; i < gpus->count && n->records[i]; i++) {
        json_t *record = n->records[i];
        record_put(record, "details", "gpus_at_once", json_integer(at_once));
        if (pairs_hung) {
            record_note(record, NULL, "A copy between GPUs did not end.");
            record_set_partial(record);
        } else if (paired) {
            peers_report(record, gpus, i, &n->peers);
        }
        if (watched) {
            mark_report_watch(record, &n->watches[i]);
        }
        json_array_append_new(records, record);
    }
    if (!n->left_behind) {
        free(n);
    }
    return records; // NOLINT(clang-analyzer-unix.Malloc): a thread that is stuck keeps `n`
}
