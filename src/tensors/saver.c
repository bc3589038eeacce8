/* Saving in the background, for C programs. */
#include "base/options.h"
#include "base/threads.h"
#include "tensors/save.h"
#include "transfer/transfer.h"

#include <stdlib.h>

struct tw_saver {
    tw_transfer *transfer;
    shared_memory host_area;
    device_memory gpu_area;

    /* The save in hand, which is the thread's while `running`. */
    bool running;
    pthread_t thread;
    buffer address;
    tensor_file file;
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

static void *drain(void *context)
{
    tw_saver *s = context;
    s->outcome.status = file_write(&s->file, s->transfer, s->address.data, &s->outcome);
    return NULL;
}

static tw_status reserve(tw_saver *s, bool on_gpu, snapshot_places *to, tw_error *error)
{
    const gpu *g = s->transfer->engine.gpu;
    uint64_t gpu_bytes = on_gpu ? s->file.gpu_bytes : 0;
    uint64_t host_bytes = s->file.host_bytes + s->file.gpu_bytes - gpu_bytes;
    if (host_bytes > s->host_area.size) {
        snapshot_free(g, &s->host_area);
        TRY(snapshot_allocate(g, host_bytes, &s->host_area, error));
    }
    if (gpu_bytes > s->gpu_area.size) {
        device_free(g, &s->gpu_area);
        TRY(device_reserve(g, &s->gpu_area, gpu_bytes, error));
    }
    *to = (snapshot_places){s->host_area.host, on_gpu ? s->gpu_area.address : 0};
    return TW_OK;
}

static tw_status start(tw_saver *s, const tw_tensor *tensors, size_t count,
                       const tw_save_options *options, tw_error *error)
{
    const gpu *g = s->transfer->engine.gpu;
    snapshot_places to;
    TRY(s->address.failed ? fail_memory(error) : TW_OK);
    TRY(file_describe(&s->file, g, tensors, count, options->metadata, error));
    gpu_enter(g);
    tw_status status = reserve(s, options->snapshot_on_gpu, &to, error);
    gpu_leave(g);
    TRY(status);
    TRY(snapshot_take(&s->file, g, to, options->stream, error));
    return thread_start(&s->thread, drain, s, error);
}

tw_status tw_saver_start(tw_saver *s, const char *address, const tw_tensor *tensors, size_t count,
                         const tw_save_options *options, tw_error *error)
{
    TRY(tw_saver_wait(s, error));
    tw_save_options given;
    TRY(options_read(&given, options, error));
    buffer_set(&s->address, (slice){address, strlen(address) + 1});
    tw_status status = start(s, tensors, count, &given, error);
    s->running = status == TW_OK;
    if (status != TW_OK) {
        file_free(&s->file);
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
    file_free(&s->file);
    return s->outcome.status == TW_OK ? TW_OK : error_copy(error, &s->outcome);
}

tw_status tw_saver_close(tw_saver *s, tw_error *error)
{
    if (!s || engine_is_inherited(&s->transfer->engine)) {
        return TW_OK;
    }
    tw_status status = tw_saver_wait(s, error);
    const gpu *g = s->transfer->engine.gpu;
    gpu_enter(g);
    snapshot_free(g, &s->host_area);
    device_free(g, &s->gpu_area);
    gpu_leave(g);
    tw_transfer_close(s->transfer);
    buffer_free(&s->address);
    free(s);
    return status;
}
