/* A thread that saves one snapshot after another. */
#include "base/threads.h"
#include "tensors/snapshot.h"
#include "transfer/transfer.h"

#include <stdlib.h>

struct tw_saver {
    tw_transfer *transfer;
    device_memory gpu_area; /* kept from one snapshot to the next */

    /* The latest save, which belongs to the thread while `running`. */
    bool running;
    pthread_t thread;
    buffer address;
    tw_snapshot *snapshot;
    tw_error outcome;
};

tw_status tw_saver_open(const tw_transfer_options *options, tw_saver **saver, tw_error *error)
{
    *saver = calloc(1, sizeof **saver);
    tw_status status =
        *saver ? tw_transfer_open(options, &(*saver)->transfer, error) : fail_memory(error);
    if (status != TW_OK) {
        free(*saver);
        *saver = NULL;
    }
    return status;
}

static void *save(void *context)
{
    tw_saver *s = context;
    s->outcome.status = tw_snapshot_save(s->snapshot, s->transfer, s->address.data, &s->outcome);
    return NULL;
}

static tw_status start(tw_saver *s, const char *address, const tw_tensor *tensors, size_t count,
                       const tw_save_options *options, tw_error *error)
{
    tw_snapshot_close(s->snapshot);
    s->snapshot = NULL;
    buffer_set(&s->address, (slice){address, strlen(address) + 1});
    if (s->address.failed) {
        return fail_memory(error);
    }
    TRY(snapshot_take(s->transfer->engine.gpu, tensors, count, options, &s->gpu_area, &s->snapshot,
                      error));
    return thread_start(&s->thread, save, s, error);
}

tw_status tw_saver_start(tw_saver *s, const char *address, const tw_tensor *tensors, size_t count,
                         const tw_save_options *options, tw_error *error)
{
    TRY(tw_saver_wait(s, error));
    tw_status status = start(s, address, tensors, count, options, error);
    s->running = status == TW_OK;
    if (status != TW_OK) {
        error_prefix(error, "%s", address);
    }
    return status;
}

tw_status tw_saver_wait(tw_saver *s, tw_error *error)
{
    TRY(engine_check_process(&s->transfer->engine, error));
    if (!s->running) {
        return TW_OK;
    }
    pthread_join(s->thread, NULL);
    s->running = false;
    return s->outcome.status == TW_OK ? TW_OK : error_copy(error, &s->outcome);
}

tw_status tw_saver_close(tw_saver *s, tw_error *error)
{
    if (!s || engine_is_inherited(&s->transfer->engine)) {
        return TW_OK;
    }
    tw_status status = tw_saver_wait(s, error);
    const gpu *g = s->transfer->engine.gpu;
    tw_snapshot_close(s->snapshot);
    tw_snapshot_free_idle();
    gpu_enter(g);
    device_free(g, &s->gpu_area);
    gpu_leave(g);
    tw_transfer_close(s->transfer);
    buffer_free(&s->address);
    free(s);
    return status;
}
