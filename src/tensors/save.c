#include "tensors/save.h"

#include "base/options.h"
#include "tensors/header.h"
#include "transfer/outgoing.h"

#include <stdlib.h>

tw_status file_describe(tensor_file *f, const gpu *g, const tw_tensor *tensors, size_t count,
                        const char *const *metadata, tw_error *error)
{
    *f = (tensor_file){.count = count, .tensors = calloc(count + 1, sizeof *tensors)};
    if (!f->tensors) {
        return fail_memory(error);
    }
    for (size_t i = 0; i < count; i++) {
        const tw_tensor *t = &tensors[i];
        bool on_host = t->on_host || !g;
        f->tensors[i] = (tw_tensor){.size = t->size, .memory = t->memory, .on_host = on_host};
        *(on_host ? &f->host_bytes : &f->gpu_bytes) += t->size;
    }
    f->order = header_order(f->tensors, count);
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): file_free has it */
    return f->order ? header_write(tensors, f->order, count, metadata, &f->header, error)
                    : fail_memory(error);
}

tw_status file_wait(const tensor_file *f, const gpu *g, void *stream, tw_error *error)
{
    gpu_enter(g);
    tw_status status = f->gpu_bytes > 0 ? gpu_stream_sync(stream, error) : TW_OK;
    gpu_leave(g);
    return status;
}

tw_status file_write(const tensor_file *f, tw_transfer *transfer, const char *address,
                     tw_error *error)
{
    outgoing from = {0};
    outgoing_add(&from, f->header.data, f->header.size, false);
    for (size_t i = 0; i < f->count; i++) {
        const tw_tensor *t = &f->tensors[f->order[i]];
        outgoing_add(&from, t->memory, t->size, !t->on_host);
    }
    tw_status status = transfer_write(transfer, address, &from, error);
    buffer_free(&from.runs);
    return status;
}

void file_free(tensor_file *f)
{
    buffer_free(&f->header);
    free(f->order);
    free(f->tensors);
    *f = (tensor_file){0};
}

tw_status tw_tensors_save(tw_transfer *transfer, const char *address, const tw_tensor *tensors,
                          size_t count, const tw_save_options *options, tw_error *error)
{
    tw_save_options given;
    TRY(options_read(&given, options, error));
    const gpu *g = transfer->engine.gpu;
    tensor_file f;
    tw_status status = file_describe(&f, g, tensors, count, given.metadata, error);
    if (status == TW_OK) {
        status = file_wait(&f, g, given.stream, error);
    }
    if (status == TW_OK) {
        status = file_write(&f, transfer, address, error);
    } else {
        error_prefix(error, "%s", address);
    }
    file_free(&f);
    return status;
}
