#include "transfer/transfer.h"

#include "base/interrupt.h"
#include "base/options.h"
#include "base/threads.h"

#include <stdlib.h>

/* Most wait for a disk or a server, so their number does not follow the cores. */
#define TRANSFER_LANES THREADS_MAX

interrupter transfer_watch(engine *e)
{
    interrupter outer = interrupt_watch((interrupter){engine_is_cancelled, e});
    if (e->stop.asked) {
        e->stop_thread = pthread_self();
    } else {
        interrupt_watch(outer);
    }
    return outer;
}

typedef struct lane_work {
    const gpu *gpu;
    pthread_t caller;
    parallel_fn *work;
    void *context;
} lane_work;

static tw_status work_at_gpu(void *context, unsigned worker, size_t item, tw_error *error)
{
    const lane_work *w = context;
    if (!pthread_equal(w->caller, pthread_self())) {
        gpu_move_near(w->gpu);
    }
    gpu_enter(w->gpu);
    tw_status status = w->work(w->context, worker, item, error);
    gpu_leave(w->gpu);
    return status;
}

tw_status transfer_run(engine *e, size_t count, unsigned lanes, parallel_fn *work, void *context,
                       tw_error *error)
{
    e->cores = thread_cores();
    lane_work w = {e->gpu, pthread_self(), work, context};
    return worker_pool_run(&e->workers, count, lanes, work_at_gpu, &w, error);
}

/* Lets go of the store that is open. NULL names the default one. */
static tw_status use_store(tw_transfer *t, const char *folder, tw_error *error)
{
    interrupter outer = transfer_watch(&t->engine);
    source_context_close(&t->sources);
    interrupt_watch(outer);
    free(t->store_folder);
    t->store_folder = folder ? strdup(folder) : NULL;
    t->sources = (source_context){t->store_folder, {engine_is_cancelled, &t->engine}};
    return folder && !t->store_folder ? fail_memory(error) : TW_OK;
}

static tw_status start_job(tw_transfer *t, const tw_transfer_options *given, tw_error *error)
{
    TRY(use_store(t, given->store, error));
    engine_watch(&t->engine, (interrupter){given->interrupted, given->interrupted_context});
    return TW_OK;
}

tw_status tw_transfer_reset(tw_transfer *t, const tw_transfer_options *options, tw_error *error)
{
    tw_transfer_options given;
    TRY(options_read(&given, options, error));
    TRY(engine_check_process(&t->engine, error));
    engine_clear_stats(&t->engine);
    return start_job(t, &given, error);
}

tw_status tw_transfer_open(const tw_transfer_options *options, tw_transfer **transfer,
                           tw_error *error)
{
    *transfer = NULL;
    tw_transfer_options given;
    TRY(options_read(&given, options, error));
    tw_transfer *t = calloc(1, sizeof *t);
    tw_status status =
        t ? engine_open(&t->engine, &given, TRANSFER_LANES, error) : fail_memory(error);
    if (status == TW_OK) {
        status = start_job(t, &given, error);
    }
    if (status != TW_OK) {
        tw_transfer_close(t);
        t = NULL;
    }
    *transfer = t;
    return status;
}

void tw_transfer_get_stats(tw_transfer *transfer, tw_transfer_stats *stats)
{
    engine_get_stats(&transfer->engine, NULL, stats);
}

void tw_transfer_close(tw_transfer *transfer)
{
    if (transfer && !engine_is_inherited(&transfer->engine)) {
        use_store(transfer, NULL, NULL);
        engine_close(&transfer->engine);
        free(transfer);
    }
}
