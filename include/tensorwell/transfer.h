/* Transfers between storage and host or GPU memory, and the addresses that they take. */
#ifndef TENSORWELL_TRANSFER_H
#define TENSORWELL_TRANSFER_H

#include "store.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum tw_path {
    TW_PATH_AUTO = 0,
    TW_PATH_MAPPED = 1, /* the GPU reads page cache that is pinned in place */
    TW_PATH_STAGED = 2, /* through a ring of pinned host memory */
    TW_PATH_GDS = 3,    /* through cuFile */
    TW_PATH_HOST = 4,   /* to or from host memory, with no GPU */
    TW_PATH_RDMA = 5,   /* through UCX, to or from `tensorwell serve --rdma`; for either device */
} tw_path;

typedef struct tw_transfer_options {
    size_t struct_size;
    const char *store;  /* as for tw_store_open */
    const char *device; /* "cpu" (the default), "cuda" or "cuda:N" */
    tw_path path;
    uint64_t memory_budget_bytes; /* default: half of the memory, divided among the host's ranks */

    /* If set, a long call on the transfer asks this now and then, on the calling thread. Once it
     * returns true, calls give up with TW_CANCELLED until tw_transfer_reset. A loader ignores it.
     */
    bool (*interrupted)(void *context);
    void *interrupted_context;
} tw_transfer_options;

/* Set `struct_size` before asking for statistics. */
typedef struct tw_transfer_stats {
    size_t struct_size;
    uint64_t mapped_bytes;
    uint64_t staged_bytes;
    uint64_t gds_bytes;        /* cuFile's counters prove that these bypassed the CPU */
    uint64_t gds_compat_bytes; /* through cuFile, with no such proof */
    uint64_t host_bytes;
    uint64_t pinned_peak_bytes;
    uint64_t fallbacks;        /* times that a path refused a file, which then took another */
    char fallback_reason[512]; /* the latest */

    /* Of a loader that reads from S3, and from tw_tensors_get_stats. */
    uint64_t s3_requests;
    uint64_t s3_retries;
    uint64_t s3_bytes;     /* of objects, received */
    uint64_t cached_bytes; /* served by the cache instead */

    /* Of the path `rdma`, by the transport that UCX used. Only the first is RDMA. */
    uint64_t rdma_bytes;
    uint64_t ucx_tcp_bytes;
    uint64_t ucx_shm_bytes;
    char ucx_transport[64]; /* the latest, as in "rc_mlx5/mlx5_0:1" */
    bool ucx_in_gpu;        /* UCX itself read or wrote GPU memory, not pinned host memory */
} tw_transfer_stats;

typedef struct tw_transfer tw_transfer;

TW_API tw_status tw_transfer_open(const tw_transfer_options *options, tw_transfer **transfer,
                                  tw_error *error);
TW_API void tw_transfer_get_stats(tw_transfer *transfer, tw_transfer_stats *stats);
TW_API void tw_transfer_close(tw_transfer *transfer);

/* Prepares a transfer for another job, which is much quicker than opening one. It lets go of its
 * store, sets its statistics to zero, and takes `store` and `interrupted` from the options. Its
 * device, path, budget and pinned memory stay. Close its objects and tensors first. */
TW_API tw_status tw_transfer_reset(tw_transfer *transfer, const tw_transfer_options *options,
                                   tw_error *error);

/* For a process that is ending. From now on no call waits for an S3 service that is down, while
 * requests to other services finish. Any thread may call it. */
TW_API void tw_abandon_outages(void);

/* Memory for a program that has no CUDA allocator. Later versions may add fields at the end. */
typedef struct tw_memory {
    void *data;
    uint64_t size;
    int gpu; /* the CUDA ordinal, or -1 for host memory */
} tw_memory;

/* `device` is as in tw_transfer_options. Any thread may free the memory. */
TW_API tw_status tw_memory_allocate(const char *device, uint64_t size, tw_memory **memory,
                                    tw_error *error);
TW_API void tw_memory_free(tw_memory *memory);

/* Copies from memory on that GPU, such as a batch's, or from host memory if `gpu` is -1. */
TW_API tw_status tw_copy_to_host(int gpu, void *to, const void *from, size_t size, tw_error *error);

/* One version of a stored object, whatever is committed later; or a plain file or an S3 object,
 * whose reads fail with TW_CHANGED once it changes. Close it before its transfer. */
typedef struct tw_object tw_object;

TW_API tw_status tw_object_open(tw_transfer *transfer, const char *url, tw_object **object,
                                tw_error *error);
TW_API uint64_t tw_object_size(const tw_object *object);
TW_API void tw_object_close(tw_object *object);

/* `memory` is on the transfer's device, in its primary context, and needs no alignment. No work
 * that touches it may be pending on any stream. */
typedef struct tw_range {
    uint64_t offset; /* in the object */
    uint64_t size;
    void *memory;
} tw_range;

/* Returns once every range has arrived and, if it comes from a store, is verified. After a failure
 * the memory's contents are unspecified. */
TW_API tw_status tw_read(tw_object *object, const tw_range *ranges, size_t count, tw_error *error);

/* Writes an object or a plain file from ranges that follow each other from offset 0 on. Returns
 * once it is durable; until then, and after a failure, the old version stays. */
TW_API tw_status tw_write(tw_transfer *transfer, const char *url, const tw_range *ranges,
                          size_t count, tw_error *error);

/* ---- Folders, under any address ---- */

/* Returns false to end the listing. */
typedef bool tw_name_fn(const char *name, void *context);

/* Visits the names right under a folder or a prefix, in no order. Those of folders end in '/'.
 * There are no names under what a first write would create: a folder, a prefix, a store, or a
 * store's bucket. Whatever else hides the names is an error, and so is a missing S3 bucket. */
TW_API tw_status tw_folder_list(tw_transfer *transfer, const char *url, tw_name_fn *visit,
                                void *context, tw_error *error);

/* Visits the objects whose keys start with the URL's prefix, in a store or on S3, and for "tw://"
 * the buckets. With `by_folder`, a folder is one entry, whose key ends in '/'. Times are in whole
 * seconds. `visit` must not use the transfer. */
TW_API tw_status tw_prefix_list(tw_transfer *transfer, const char *url, bool by_folder,
                                tw_list_fn *visit, void *context, tw_error *error);

/* Gives an address, for the caller to free(), that will always name what `url` names now: an hf://
 * address with its commit, or for a model's folder in Hugging Face's cache its snapshot. Any other
 * address stays as it is. */
TW_API tw_status tw_address_pin(tw_transfer *transfer, const char *url, char **pinned,
                                tw_error *error);

/* Creates a folder of plain files and its parents, durably. A prefix needs no creating, so for
 * other addresses it does nothing. */
TW_API tw_status tw_folder_create(tw_transfer *transfer, const char *url, tw_error *error);

/* Removes one file or object, durably. One that does not exist is no error. */
TW_API tw_status tw_remove(tw_transfer *transfer, const char *url, tw_error *error);

/* Until tw_changes_end, the transfer's writes and removals of tw:// objects wait. They then take
 * one commit for all writes, and after that one for all removals. Other addresses change at once.
 *
 * With `hand_over`, writes to a shared store are only uploaded, and tw_changes_end gives a
 * *handover*, for the caller to free(). A transfer on any node adopts it, once, and commits it with
 * its own writes, within the store's grace period. The handover is empty if the writes have been
 * committed already, as in a local store. Without `hand_over`, `handover` may be NULL. */
TW_API tw_status tw_changes_begin(tw_transfer *transfer, bool hand_over, tw_error *error);
TW_API tw_status tw_changes_adopt(tw_transfer *transfer, const void *handover, size_t size,
                                  tw_error *error);
TW_API tw_status tw_changes_end(tw_transfer *transfer, tw_range *handover, tw_error *error);

/* Frees the disk space of objects removed from the transfer's store, where that needs no copying.
 * What a reader still uses stays. It does nothing while a compaction is at work. */
TW_API tw_status tw_reclaim_space(tw_transfer *transfer, tw_error *error);

/* ---- Protocols that a program supplies ---- */

/* Valid during the call that passes it. Later versions may add fields at the end. */
typedef struct tw_protocol_call {
    void *context; /* the protocol's */
    const char *url;

    /* A long call asks this now and then, on its own thread, and then gives TW_CANCELLED. */
    bool (*interrupted)(void *context);
    void *interrupted_context;
} tw_protocol_call;

/* How to read the addresses with one scheme. Several threads call these functions at once. After a
 * failure, one writes the cause into `error->message`, and the library adds the address. An `etag`
 * is any text of up to 256 bytes that changes with the object, or NULL if there is none. */
typedef struct tw_protocol {
    size_t struct_size;
    const char *scheme; /* such as "gs"; NULL takes each scheme that nothing else does */
    void *context;

    /* Visits what is under a folder, in any order, with keys that start after the folder. Unless
     * it is `recursive`, it gives each sub-folder in place of its objects, with a key that ends in
     * '/'. There is nothing under a folder that does not exist, or under an object. */
    tw_status (*list)(const tw_protocol_call *call, bool recursive, tw_list_fn *visit,
                      void *context, tw_error *error);

    /* Visits the one object, with any key. TW_NOT_FOUND only if it is known not to exist. */
    tw_status (*find)(const tw_protocol_call *call, tw_list_fn *visit, void *context,
                      tw_error *error);

    /* Reads a range into host memory. TW_CHANGED unless the object still has that size and etag. */
    tw_status (*read)(const tw_protocol_call *call, const tw_object_info *object,
                      const tw_range *range, tw_error *error);
} tw_protocol;

/* From now on, whatever reads an address takes the protocol's too. The struct is copied. It goes
 * before earlier ones, and cannot replace a scheme of the library's own. Any thread may call it. */
TW_API tw_status tw_protocol_register(const tw_protocol *protocol, tw_error *error);

#ifdef __cplusplus
}
#endif

#endif
