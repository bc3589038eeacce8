/* Tensors, in safetensors files. */
#ifndef TENSORWELL_TENSORS_H
#define TENSORWELL_TENSORS_H

#include "transfer.h"

#ifdef __cplusplus
extern "C" {
#endif

#define TW_TENSOR_RANK_MAX 64

/* Its elements lie in C order, with no gaps. */
typedef struct tw_tensor {
    const char *name;
    const char *dtype; /* PyTorch's name, such as "bfloat16" or "float8_e4m3fn" */
    const int64_t *shape;
    uint32_t rank;
    uint64_t size; /* in bytes */

    /* For saving only. */
    const void *memory;
    bool on_host; /* though the transfer's device is a GPU */
} tw_tensor;

typedef struct tw_tensors_options {
    size_t struct_size;

    /* Chooses tensors, by names or by patterns with `*` or `?`, each of which must match one.
     * Shards that hold none need not be there. The list ends with NULL. Default: all. */
    const char *const *names;

    /* Opens just these files of the folder, with no index. The list ends with NULL. */
    const char *const *files;

    /* Takes a folder's files of one variant: "fp16" for model.fp16.safetensors. Default: the plain
     * files, or else those of the only variant. */
    const char *variant;
} tw_tensors_options;

/* One version of a file, or of a model's shards. Close it before its transfer. */
typedef struct tw_tensors tw_tensors;

/* Reads the headers of a file, or of the files that an index or a Hugging Face folder names. */
TW_API tw_status tw_tensors_open(tw_transfer *transfer, const char *url,
                                 const tw_tensors_options *options, tw_tensors **tensors,
                                 tw_error *error);

/* What these give holds until the close. Past the last, or for an unknown name, it is NULL. */
TW_API const tw_tensor *tw_tensors_get(const tw_tensors *tensors, size_t index);
TW_API const tw_tensor *tw_tensors_find(const tw_tensors *tensors, const char *name);
TW_API const char *tw_tensors_metadata(const tw_tensors *tensors, const char *key);

/* The name of an earlier tensor whose bytes this one shares in the file, or NULL. */
TW_API const char *tw_tensors_tied_to(const tw_tensors *tensors, size_t index);

/* All the metadata as one JSON object, for the caller to free(). NULL if memory runs out. */
TW_API char *tw_tensors_metadata_json(const tw_tensors *tensors);

/* The transfer's statistics, with the requests to S3 that these tensors have taken. */
TW_API void tw_tensors_get_stats(tw_tensors *tensors, tw_transfer_stats *stats);

/* A tensor, or a box within it, and where it goes. The memory is as for tw_range. */
typedef struct tw_tensor_part {
    const char *name;
    void *memory;
    uint64_t size;        /* of the part, in bytes */
    const int64_t *start; /* in each dimension; NULL for the whole tensor */
    const int64_t *shape;
} tw_tensor_part;

/* As tw_read. It is fastest with all parts in one call. */
TW_API tw_status tw_tensors_read(tw_tensors *tensors, const tw_tensor_part *parts, size_t count,
                                 tw_error *error);
TW_API void tw_tensors_close(tw_tensors *tensors);

typedef struct tw_save_options {
    size_t struct_size;
    const char *const *metadata; /* key, value, key, value, and so on, then NULL */
    void *stream;                /* the CUstream whose work on the tensors comes first */
    bool snapshot_on_gpu; /* a snapshot keeps the GPU's tensors there, not in pinned memory */

    /* With `snapshot_on_gpu`, memory for the copies, as large as the GPU's tensors together. It is
     * in use until the snapshot is released or the saver's save ends. Default: it is allocated. */
    void *gpu_memory;
    uint64_t gpu_memory_bytes;

    /* Writes tensors with the same memory, type and shape once. The metadata keeps their other
     * names, which tw_tensors_open lists and other readers of safetensors do not. */
    bool keep_ties;
} tw_save_options;

/* As tw_write. */
TW_API tw_status tw_tensors_save(tw_transfer *transfer, const char *url, const tw_tensor *tensors,
                                 size_t count, const tw_save_options *options, tw_error *error);

/* A snapshot is a copy of tensors, which can be saved while the originals change. Its functions may
 * be called from any thread. The snapshots of all ranks on a host may take half of its memory. */
typedef struct tw_snapshot tw_snapshot;

/* Copies the tensors after the stream's work, and returns once they may be changed. `device` is as
 * in tw_transfer_options. After TW_NO_MEMORY, releasing an earlier snapshot may make room. */
TW_API tw_status tw_snapshot_take(const char *device, const tw_tensor *tensors, size_t count,
                                  const tw_save_options *options, tw_snapshot **snapshot,
                                  tw_error *error);

/* Later versions may add fields at the end. */
typedef struct tw_snapshot_view {
    const tw_tensor *copies; /* in the order given, with only `size`, `memory` and `on_host` set */
    void *host_memory;       /* holds all the copies that are on the host */
    uint64_t host_bytes;
} tw_snapshot_view;

TW_API const tw_snapshot_view *tw_snapshot_get(const tw_snapshot *snapshot);

/* As tw_tensors_save. The transfer's device must be the snapshot's. */
TW_API tw_status tw_snapshot_save(const tw_snapshot *snapshot, tw_transfer *transfer,
                                  const char *url, tw_error *error);

/* Says that the copies are not needed any more, so that a later snapshot may overwrite them. Their
 * host memory stays mapped until the close. It may be called more than once. */
TW_API void tw_snapshot_release(tw_snapshot *snapshot);

/* Releases the snapshot, and frees the handle. */
TW_API void tw_snapshot_close(tw_snapshot *snapshot);

/* Pinning is slow, so the process keeps the host memory of released snapshots for later ones. This
 * frees that memory. */
TW_API void tw_snapshot_free_idle(void);

/* Takes snapshots, and saves them on a thread of its own, one file at a time. */
typedef struct tw_saver tw_saver;

TW_API tw_status tw_saver_open(const tw_transfer_options *options, tw_saver **saver,
                               tw_error *error);

/* Returns once it has a snapshot, and needs none of its arguments any more. It begins with
 * tw_saver_wait: if that fails, it starts nothing, and may be called again. */
TW_API tw_status tw_saver_start(tw_saver *saver, const char *url, const tw_tensor *tensors,
                                size_t count, const tw_save_options *options, tw_error *error);

/* Waits until the latest save is durable, or gives its failure, once. */
TW_API tw_status tw_saver_wait(tw_saver *saver, tw_error *error);

/* Waits likewise, and frees the saver and the idle memory of snapshots in any case. */
TW_API tw_status tw_saver_close(tw_saver *saver, tw_error *error);

#ifdef __cplusplus
}
#endif

#endif
