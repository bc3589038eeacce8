/* A safetensors file that is to be written: its header, and where its tensors' bytes are. */
#pragma once

#include "base/buffer.h"
#include "gpu/gpu.h"

/* Zeros may be freed too. */
typedef struct tensor_file {
    buffer header;
    size_t count;
    size_t *order;      /* of the tensors' bytes */
    tw_tensor *tensors; /* with only `size`, `memory` and `on_host` set; a tied one has no size */
    uint64_t host_bytes;
    uint64_t gpu_bytes;
} tensor_file;

/* Without a GPU, all tensors are on the host. */
tw_status file_describe(tensor_file *f, const gpu *g, const tw_tensor *tensors, size_t count,
                        const tw_save_options *options, tw_error *error);

/* Waits for the stream's work, if any tensor is on the GPU. */
tw_status file_wait(const tensor_file *f, const gpu *g, void *stream, tw_error *error);
tw_status file_write(const tensor_file *f, tw_transfer *transfer, const char *address,
                     tw_error *error);
void file_free(tensor_file *f);
