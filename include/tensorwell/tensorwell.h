/* Tensorwell: an object store for AI data, and a path from it to GPU memory and back.
 *
 * Addresses   `tw://bucket/key` names objects in a store, and `s3://bucket/key` objects on S3,
 *             configured as AWS's tools are. `hf://`, `https://` and `http://` addresses can be
 *             read, and so can those of a tw_protocol. Anything else is a path to plain files.
 * Errors      A call that can fail returns a status and describes the failure in `error`, which
 *             may be NULL.
 * Options     Option structs start with their own size, so that they can grow. Zero is every
 *             field's default, and so is a NULL pointer to the struct:
 *                 tw_loader_options options = {.struct_size = sizeof options, .batch_size = 64};
 * Threads     A store may be shared by threads. Every other handle is for one thread at a time,
 *             except where a function says otherwise.
 * fork        A program may fork at any time. The child opens handles of its own: those that it
 *             inherits fail with TW_INVALID, and closing them does not disturb the parent.
 */
#ifndef TENSORWELL_H
#define TENSORWELL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TW_API __attribute__((visibility("default")))

/* The library's version, as "major.minor.patch". */
TW_API const char *tw_version(void);

typedef enum tw_status {
    TW_OK = 0,
    TW_INVALID = 1,     /* an argument, address or key is malformed or past a limit */
    TW_NOT_FOUND = 2,   /* no such store, bucket, object or file */
    TW_DENIED = 3,      /* no permission, or a read-only store */
    TW_NO_SPACE = 4,    /* the disk is full */
    TW_NO_MEMORY = 5,   /* host or GPU memory ran out */
    TW_IO = 6,          /* the system or a server failed a read, a write or a sync */
    TW_CORRUPT = 7,     /* stored bytes are damaged or missing, or a sample does not decode */
    TW_CHANGED = 8,     /* a plain file or an S3 object changed while it was read */
    TW_UNSUPPORTED = 9, /* a newer format, or a forced path that cannot run here */
    TW_GPU = 10,        /* there is no such GPU, or its driver failed */
    TW_CANCELLED = 11,
    TW_TIMEOUT = 12,
} tw_status;

typedef struct tw_error {
    tw_status status;
    char message[2044]; /* what failed, on what, and what to do next */
} tw_error;

/* ---- The store ---- */

typedef struct tw_store tw_store;

typedef struct tw_store_options {
    size_t struct_size;
    bool write;  /* open for writing too */
    bool create; /* create the store if it is missing; implies `write` */

    /* For a store on S3. Default: $TENSORWELL_CACHE_DIR, else $XDG_CACHE_HOME/tensorwell; and
     * $TENSORWELL_CACHE_SIZE, else half of the disk's free space. */
    const char *cache_dir;
    uint64_t cache_bytes;
} tw_store_options;

/* Opens the store in `folder`, which may also be s3://bucket/prefix. NULL means $TENSORWELL_STORE,
 * else $XDG_DATA_HOME/tensorwell. */
TW_API tw_status tw_store_open(const char *folder, const tw_store_options *options,
                               tw_store **store, tw_error *error);

/* Close the store's writers first. */
TW_API void tw_store_close(tw_store *store);

/* Valid during the call that passes it. Later versions may add fields at the end. */
typedef struct tw_object_info {
    const char *key;
    uint64_t size;
    int64_t modified_ns; /* since the Unix epoch */
    const char *etag;    /* without quotes */
} tw_object_info;

/* Returns false to end the listing. */
typedef bool tw_list_fn(const tw_object_info *object, void *context);

/* Visits the objects whose keys start with the URL's prefix, in byte order. A listing may or may
 * not show what is committed while it runs. */
TW_API tw_status tw_list(tw_store *store, const char *url, tw_list_fn *visit, void *context,
                         tw_error *error);

/* A writer stages puts and deletes, which nobody sees before tw_commit. After a failed write or
 * sync it refuses all further work, since a retried sync can falsely succeed: open a new one. */
typedef struct tw_writer tw_writer;

TW_API tw_status tw_writer_open(tw_store *store, tw_writer **writer, tw_error *error);

/* Stages an object. The commit creates its bucket if that is missing. */
TW_API tw_status tw_put(tw_writer *writer, const char *url, const void *data, size_t size,
                        tw_error *error);

/* Stages a delete. A key that does not exist is no error. */
TW_API tw_status tw_delete(tw_writer *writer, const char *url, tw_error *error);

/* Makes the staged changes durable and visible, all of them or none. Writers of one store that
 * commit at the same time share a transaction and its sync. */
TW_API tw_status tw_commit(tw_writer *writer, tw_error *error);

/* Drops whatever is staged. */
TW_API void tw_writer_close(tw_writer *writer);

/* ---- Transfers between storage and host or GPU memory ---- */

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

/* ---- Tensors, in safetensors files ---- */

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

/* ---- Scanned datasets: the rows of Parquet, JSON Lines, tar shards and others ---- */

#define TW_RANK_MAX 8

typedef enum tw_kind {
    TW_KIND_BYTES = 0,
    TW_KIND_TEXT = 1,   /* UTF-8 */
    TW_KIND_NUMBER = 2, /* one, or an array of the same shape in every sample */
    TW_KIND_LIST = 3,   /* any count of numbers */
    TW_KIND_JSON = 4,   /* any other nested value, as text */
} tw_kind;

/* A format of the program's own gives its rows through Arrow's C data interface. */
struct ArrowSchema;
struct ArrowArrayStream;

/* One file of a dataset. It is valid during `index`, or until the stream is released. */
typedef struct tw_file tw_file;

TW_API const char *tw_file_name(const tw_file *file);
TW_API uint64_t tw_file_size(const tw_file *file);

/* Within a process, only one version of one file has this number, so it may key a cache. */
TW_API uint64_t tw_file_version(const tw_file *file);

/* Reads into host memory. Call it only on the thread that has called the format or its stream. */
TW_API tw_status tw_file_read(tw_file *file, const tw_range *ranges, size_t count, tw_error *error);

/* A run of a file's rows at which reading can begin. */
typedef struct tw_row_group {
    uint64_t rows;
    uint64_t offset; /* these three are the format's own, and the manifest keeps them */
    uint64_t size;
    uint64_t note;
} tw_row_group;

typedef struct tw_index tw_index;

/* The fields are the schema's children: numbers, booleans, times, strings, binary, lists of numbers
 * and dictionaries of strings. `bytes` has about what each takes in memory, in all of the file. */
TW_API tw_status tw_index_set_schema(tw_index *index, const struct ArrowSchema *schema,
                                     const uint64_t *bytes, tw_error *error);
TW_API tw_status tw_index_add_group(tw_index *index, const tw_row_group *group, tw_error *error);

/* Valid until the stream is released. Later versions may add fields at the end. */
typedef struct tw_group_read {
    tw_file *file;
    tw_row_group group;
    uint64_t first;            /* the stream starts at this row of the group */
    const char *const *fields; /* it gives those of these that the file has; NULL ends the list */
    uint64_t bytes_max;        /* the most memory that reading may take */
} tw_group_read;

/* Many threads call these at once. It must last as long as its sources and their loaders. */
typedef struct tw_format {
    size_t struct_size;
    const char *name;
    const char *endings; /* of its files, like "parquet;pq" */
    uint32_t version;    /* raise it when `index` changes, so that manifests are built again */
    tw_status (*index)(void *context, tw_file *file, tw_index *index, tw_error *error);

    /* The stream's batches should have about a MiB each. */
    tw_status (*read)(void *context, const tw_group_read *read, struct ArrowArrayStream *stream,
                      tw_error *error);
    void *context;
} tw_format;

typedef struct tw_source_options {
    size_t struct_size;
    const char *store;  /* as for tw_store_open */
    const char *format; /* its name; default: by the files' names */
    const char *glob;   /* as for a loader */
    const char *dtype;  /* of token files that do not say */
    bool skip_corrupt;  /* leaves bad rows and files out, and counts them, in place of failing */

    /* The address of a saved manifest, which spares listing and indexing. If there is none, or it
     * is out of date, the new one is saved there. */
    const char *manifest;

    const tw_format *const *formats; /* the program's own; the list ends with NULL */
    const char *cache_dir;           /* as for a loader */
    uint64_t cache_bytes;

    /* tw_source_open calls these now and then, on its own thread. */
    bool (*interrupted)(void *context);
    void (*progress)(void *context, uint64_t files_indexed, uint64_t files);
    void *context;
} tw_source_options;

/* The samples inside the files under an address, or a choice of them. It never changes, threads may
 * share it, and it goes on working in the child of a fork. */
typedef struct tw_source tw_source;

TW_API tw_status tw_source_open(const char *url, const tw_source_options *options,
                                tw_source **source, tw_error *error);

/* Its loaders, its readers and the sources made from it stay valid. */
TW_API void tw_source_close(tw_source *source);

/* Later versions may add fields at the end of these two. */
typedef struct tw_source_view {
    uint64_t samples;
    uint32_t fields;
    uint64_t files;
    const char *format;
    const char *warning; /* what was left out, or NULL */
    uint64_t digest;     /* differs between sources whose samples differ */
} tw_source_view;

typedef struct tw_source_field {
    const char *name;
    tw_kind kind;
    const char *type;  /* in words, such as "text" or "list of int32" */
    const char *dtype; /* of numbers; else NULL */
    uint32_t rank;
    const int64_t *shape; /* of one value, or of one element of a list */
    const char *origin;   /* the file's own name for a type that `kind` does not tell, or NULL */
} tw_source_field;

TW_API const tw_source_view *tw_source_get(const tw_source *source);

/* NULL past the last. */
TW_API const tw_source_field *tw_source_get_field(const tw_source *source, uint32_t field);

/* Divides the samples at random into `count` sources, whose sizes follow the shares. */
TW_API tw_status tw_source_split(tw_source *source, const double *shares, size_t count,
                                 uint64_t seed, tw_source **parts, tw_error *error);

/* Sample i of the result is `samples[i]` of the source. */
TW_API tw_status tw_source_select(tw_source *source, const uint64_t *samples, size_t count,
                                  tw_source **result, tw_error *error);

/* Each epoch of the result draws as many samples as there are, in proportion to their weights. */
TW_API tw_status tw_source_weight(tw_source *source, const double *weights, size_t count,
                                  tw_source **result, tw_error *error);

/* Adds the fields of a table's rows to the samples. The table's field `on` holds each sample's
 * field of that name or, if there is none, its key. Of the options it takes `interrupted`. */
TW_API tw_status tw_source_join(tw_source *source, tw_source *table, const char *on,
                                const tw_source_options *options, tw_source **result,
                                tw_error *error);

/* Reads a source's samples in any order. It keeps the row groups that it has decoded last. */
typedef struct tw_reader tw_reader;

typedef struct tw_value {
    const void *data; /* NULL for a null */
    size_t size;      /* in bytes */
} tw_value;

/* `fields` ends with NULL, and NULL is all. Of the options it takes `interrupted`, for reads. */
TW_API tw_status tw_reader_open(tw_source *source, const char *const *fields,
                                const tw_source_options *options, tw_reader **reader,
                                tw_error *error);

/* Gives each field of the first sample, then of the second, and so on, until the next call. */
TW_API tw_status tw_reader_read(tw_reader *reader, const uint64_t *samples, size_t count,
                                const tw_value **values, tw_error *error);
TW_API void tw_reader_close(tw_reader *reader);

/* ---- The loader ---- */

typedef enum tw_shuffle {
    TW_SHUFFLE_EXACT = 0,  /* a permutation of all samples */
    TW_SHUFFLE_BLOCKS = 1, /* for data that is cold or larger than memory */
    TW_SHUFFLE_NONE = 2,   /* key order */
    TW_SHUFFLE_AUTO = 3,   /* the one that suits the format */
} tw_shuffle;

typedef enum tw_interpolation {
    TW_INTERPOLATION_BILINEAR = 0,
    TW_INTERPOLATION_BICUBIC = 1,
} tw_interpolation;

typedef enum tw_fit {
    TW_FIT_CROP = 0,    /* a part of the image fills the output */
    TW_FIT_PAD = 1,     /* all of it, in its own shape, in the middle of a border */
    TW_FIT_STRETCH = 2, /* all of it, in the output's shape */
} tw_fit;

/* An image as it is stored. Later versions may add fields at the end. */
typedef struct tw_image {
    uint32_t width;
    uint32_t height;
    uint32_t orientation; /* EXIF's, or 0 */
    bool is_mask;
    void *pixels; /* packed rows of RGB bytes, or for a mask a uint32_t class each */
} tw_image;

/* Decodes JPEG, PNG and WebP samples to RGB images of one size. */
typedef struct tw_images_options {
    size_t struct_size;
    uint32_t height; /* default 224 */
    uint32_t width;  /* default: the height */
    uint32_t resize; /* without `train`, the shorter side before the crop; default 8/7 of it */
    bool train;      /* a random crop and flip, in place of the centre */
    bool no_flip;
    bool channels_last; /* in memory; the shape is [N, 3, H, W] all the same */
    bool skip_corrupt;  /* leaves such a sample out of its batch, in place of failing */
    double scale[2];    /* the bounds of a random crop's share of the area; default 0.08 and 1 */
    double ratio[2];    /* and of its width over its height; default 3/4 and 4/3 */
    double mean[3];     /* of values from 0 to 1. If all of `std` is zero, both are ImageNet's */
    double std[3];
    const char *dtype; /* "float32" (the default), "float16", "bfloat16", or unnormalised "uint8" */

    tw_interpolation interpolation;
    tw_fit fit;
    double fill[3];        /* the border's levels, from 0 to 255 */
    bool exif_orientation; /* turns each image upright first */
    bool no_draft;         /* never decodes a large JPEG at a half, a quarter or an eighth */

    /* Adds the columns "crop", with the left, top, width and height of what the output shows in the
     * image's pixels; "flip"; and "image_size", with the image's height and width. */
    bool geometry;

    /* The field has class numbers, which get the geometry of the images that are decoded before it.
     * It takes only `fill[0]` and `dtype`: "int64" (the default), "int32", "int16" or "uint8". */
    bool is_mask;

    uint32_t views; /* random crops of each image, as [N, views, 3, H, W] */

    /* Other views of the same image, as a column with their `name`. Their geometry is "NAME.crop"
     * and "NAME.flip". The first options of the chain say how files are decoded. */
    const struct tw_images_options *more_views;
    const char *name;

    /* Decodes other kinds of file, and those that the library refuses. If `image->pixels` is NULL,
     * it sets the sides and the orientation. Else it writes the pixels of an image with the given
     * sides. It gives TW_CORRUPT if the file is at fault. Many threads call it at once. */
    tw_status (*fallback)(void *context, const void *file, size_t size, tw_image *image,
                          tw_error *error);
    void *context;
} tw_images_options;

typedef enum tw_split {
    TW_SPLIT_AUTO = 0, /* as .npy headers say; raw objects if they hold 16 samples on average */
    TW_SPLIT_ALWAYS = 1,
    TW_SPLIT_NEVER = 2,
} tw_split;

/* Takes .npy files, or raw little-endian records, as arrays of one type and shape. */
typedef struct tw_arrays_options {
    size_t struct_size;
    const char *dtype;    /* NumPy's name, or "bfloat16"; default: that of the .npy files */
    const int64_t *shape; /* of one sample; default: that of the .npy files, or of their rows */
    uint32_t rank;
    tw_split split; /* whether each object is cut into many samples */
} tw_arrays_options;

/* Decodes sound to mono float32 samples. The batch's column "lengths" counts each one's samples
 * before the zeros that pad it. */
typedef struct tw_audio_options {
    size_t struct_size;
    uint32_t rate;             /* default 16,000 */
    double seconds;            /* to which each is cut or padded; default 30 */
    bool skip_corrupt;         /* as for images */
    const char *ffmpeg_folder; /* has FFmpeg's libraries, if they are not the system's */
} tw_audio_options;

/* Decodes a clip of each video to [frames, 3, H, W]. The batch's column "times" has the second at
 * which the video shows each frame. */
typedef struct tw_video_options {
    size_t struct_size;
    uint32_t frames; /* default 16 */
    uint32_t stride; /* default 1, for neighbouring frames */

    /* What happens to each frame. With `train` the clip is a random one, and else the middle. */
    const tw_images_options *images;
    const char *ffmpeg_folder;
} tw_video_options;

#define TW_FIELDS_MAX 16

/* A decoder for one field. */
typedef struct tw_decoding {
    size_t struct_size;
    const char *field;

    /* One of these. */
    const tw_images_options *images;
    const tw_arrays_options *arrays;
    const tw_audio_options *audio;
    const tw_video_options *video;
} tw_decoding;

typedef enum tw_pack {
    TW_PACK_CONCAT = 0, /* documents lie end to end, and are cut where a row ends */
    TW_PACK_FIT = 1,    /* best fit: only a document that is longer than a row is cut */
    TW_PACK_NONE = 2,   /* a row for each document, padded or cut short */
} tw_pack;

/* Takes a tokenizer's results. */
typedef struct tw_tokenized tw_tokenized;

/* Copies the next text's ids. `mask` is NULL, or has 1 for each id that is a label, and else 0. */
TW_API tw_status tw_tokenized_add(tw_tokenized *results, const uint32_t *ids, const uint8_t *mask,
                                  size_t count, tw_error *error);

/* Makes batches of a source's documents as rows of tokens. Their columns are `input_ids`, `labels`
 * and `position_ids`, which are int64 [N, length]; `cu_seq_lens_q` and `cu_seq_lens_k`, which are
 * int32; `max_length_q` and `max_length_k`; and with TW_PACK_NONE, `attention_mask`. */
typedef struct tw_tokens_options {
    size_t struct_size;
    uint32_t length; /* of a row */
    tw_pack pack;
    const char *field; /* default: "text" or "messages" with `tokenize`, and else "input_ids" */

    /* A field that says which ids are labels; or for text "assistant", if `tokenize` gives masks.
     */
    const char *mask;

    bool has_pad_token; /* else it is a prepared source's, or 0 */
    bool skip_corrupt;  /* leaves out a document that is null, or for which `tokenize` fails so */
    uint32_t pad_token;
    uint64_t vocabulary; /* an id from this on is an error; default: any below 2^32 is taken */

    /* Adds each text's ids, with its end token, to `results`. Many threads call it at once. It
     * gives TW_CORRUPT if a text is at fault. `kind` is the field's. */
    tw_status (*tokenize)(void *context, tw_kind kind, const tw_value *texts, size_t count,
                          tw_tokenized *results, tw_error *error);
    void *context;

    /* Short texts that differ between tokenizers, and between chat templates, such as digests. A
     * state or a prepared source that was made with others is refused. */
    const char *tokenizer;
    const char *chat_template;
} tw_tokens_options;

typedef struct tw_mix_source {
    size_t struct_size;
    const char *name;
    tw_source *source;
    double weight; /* 0 or more; it counts tokens in a loader of tokens, and else samples */
} tw_mix_source;

typedef struct tw_loader_options {
    size_t struct_size;
    const tw_transfer_options *transfer;
    uint32_t batch_size; /* default 256 */
    tw_shuffle shuffle;
    uint64_t seed;
    bool drop_last;
    uint32_t rank;
    uint32_t world_size; /* default 1 */

    /* If set, tw_loader_open calls this now and then, and gives up once it returns true. */
    bool (*interrupted)(void *context);
    void *interrupted_context;

    const char *glob; /* selects keys, as a line of a .gitignore does */

    /* Objects that share a stem are one sample, with these extensions as its fields: "jpg;png" for
     * either, and "cls" for the label in decimal. The list ends with NULL. */
    const char *const *fields;

    /* At most one of these. It decodes the sample, or its first field. */
    const tw_images_options *images;
    const tw_arrays_options *arrays;

    /* Keeps what comes from S3 on a local disk. Default: $TENSORWELL_CACHE_DIR, else no cache. */
    const char *cache_dir;
    uint64_t cache_bytes; /* for all datasets there; default: half of the disk's free space */

    /* Read in place of the address, which may then be NULL. `fields` chooses among its fields, and
     * by default all are read. Row groups are shuffled by blocks, even with TW_SHUFFLE_EXACT. */
    tw_source *source;

    /* In place of `images` or `arrays`. These two lists end with NULL. */
    const tw_decoding *const *decodings;
    const char *const *classes; /* a label is its class's place here */

    /* In place of `images`. */
    const tw_audio_options *audio;
    const tw_video_options *video;

    /* In place of any other decoder. `fields` then names numbers that go with padded rows. */
    const tw_tokens_options *tokens;

    /* In place of `source`. The list ends with NULL. A source that runs out starts over in a new
     * order, or with `mix_ends` ends the epoch. */
    const tw_mix_source *const *mix;
    bool mix_ends;
} tw_loader_options;

typedef struct tw_loader_stats {
    size_t struct_size;
    uint64_t samples; /* delivered, over all epochs */
    uint64_t batches;
    uint64_t bytes;
    double seconds;      /* from each epoch's start to its latest batch */
    double wait_seconds; /* of those, the time that the consumer had no work */
    double cpu_seconds;  /* of the loader's threads */
    double samples_per_second;
    double wait_share; /* from 0 to 1 */
    uint64_t skipped;  /* corrupt samples that were left out */

    /* The images that each decoder took, prefetch included. */
    uint64_t hardware_images;
    uint64_t cuda_images;
    uint64_t cpu_images;

    /* Of rows of tokens: the documents' own, those that fill rows up, and those that were cut off.
     */
    uint64_t tokens;
    uint64_t pad_tokens;
    uint64_t truncated_tokens;
} tw_loader_stats;

/* Of one source of a mix. */
typedef struct tw_mix_stats {
    size_t struct_size;
    const char *name;
    double weight; /* as a share of all the weights */
    double share;  /* of the tokens or samples that this loader has delivered */
    double epochs; /* its passes so far in this epoch of the mix, by all ranks */
    uint64_t samples;
    uint64_t tokens;
} tw_mix_stats;

typedef struct tw_loader tw_loader;
typedef struct tw_batch tw_batch;

/* Lists the objects under a prefix, or the files under a folder. It sees no later change. */
TW_API tw_status tw_loader_open(const char *url, const tw_loader_options *options,
                                tw_loader **loader, tw_error *error);

/* An epoch of a mix never ends, nor does one of text that several ranks tokenise and pack on the
 * fly. On one rank that text ends, after a number of batches that is not known before. */
#define TW_ENDLESS UINT64_MAX
#define TW_UNCOUNTED (UINT64_MAX - 1)

/* The samples in the whole dataset, and this rank's batches in each epoch. */
TW_API uint64_t tw_loader_samples(const tw_loader *loader);
TW_API uint64_t tw_loader_batches(const tw_loader *loader);

/* What a user should be told about the samples: files that were left out, and labels that may
 * mislead. NULL if there is nothing. Loading a state may add to it, which ends the text's life. */
TW_API const char *tw_loader_warning(const tw_loader *loader);

/* For a job that learns its ranks after the loader has opened. If an epoch is under way or was
 * loaded, its unread samples are divided among the new ranks. */
TW_API tw_status tw_loader_set_ranks(tw_loader *loader, uint32_t rank, uint32_t world_size,
                                     tw_error *error);

/* Starts prefetching an epoch, and abandons the one before. */
TW_API void tw_loader_start(tw_loader *loader, uint64_t epoch);

/* Gives the next batch, complete and verified, or NULL at the end of the epoch. `stream` is the
 * CUstream that will use it. After TW_TIMEOUT call again; a negative timeout waits without limit.
 * Any other failure ends the epoch. */
TW_API tw_status tw_loader_next(tw_loader *loader, void *stream, int timeout_ms, tw_batch **batch,
                                tw_error *error);

/* The name of the folder with this label, or NULL past the last. */
TW_API const char *tw_loader_class(const tw_loader *loader, uint32_t label);

/* Describes, in JSON, how far `epoch` has come: not at all, unless it is under way or was loaded.
 * Ranks that have taken equally many batches give the same text, unless they tokenise and pack text
 * on the fly. It holds until the next call. */
TW_API tw_status tw_loader_save_state(tw_loader *loader, uint64_t epoch, const char **state,
                                      tw_error *error);

/* Makes the next tw_loader_start, if it is of `*epoch`, go on from a saved state. The world size
 * and the batch size may differ. TW_INVALID if the dataset, the seed or the shuffle does.
 * `state` may be an array of all ranks' states. If those differ, a new world size needs them all.
 */
TW_API tw_status tw_loader_load_state(tw_loader *loader, const char *state, uint64_t *epoch,
                                      tw_error *error);

/* Either struct may be NULL. */
TW_API void tw_loader_get_stats(tw_loader *loader, tw_loader_stats *stats,
                                tw_transfer_stats *transfer);

/* False past the last source of a mix, in the order of its options. */
TW_API bool tw_loader_get_mix_stats(tw_loader *loader, uint32_t source, tw_mix_stats *stats);

/* Statistics as one JSON object, with the fields of `tensorwell feed --json`, for the caller to
 * free(). `stats` may be NULL. Gives NULL if memory runs out or a `struct_size` is wrong. */
TW_API char *tw_stats_json(const tw_loader_stats *stats, const tw_transfer_stats *transfer);

/* Batches that were handed out stay valid. */
TW_API void tw_loader_close(tw_loader *loader);

/* One field of each sample, laid out as a view's data is. */
typedef struct tw_field {
    uint64_t bytes;
    uint8_t *data;
    int64_t *offsets;
} tw_field;

/* A field of a batch, or one of a decoder's results. Later versions may add fields at the end. */
typedef struct tw_column {
    const char *name;
    tw_kind kind;
    void *data;       /* NULL for one number of the whole batch, which is in `shape[0]` */
    int64_t *offsets; /* count + 1 places along the first axis; NULL for TW_KIND_NUMBER */
    const char *dtype;
    uint32_t rank;
    int64_t shape[TW_RANK_MAX + 1];
    int64_t strides[TW_RANK_MAX + 1]; /* in elements */
} tw_column;

/* The arrays are on the loader's device. Later versions may add fields at the end. */
typedef struct tw_batch_view {
    uint32_t count;
    int gpu;          /* the CUDA ordinal, or -1 for host memory */
    uint64_t bytes;   /* in `data` */
    uint8_t *data;    /* the samples, back to back */
    int64_t *offsets; /* count + 1 places in `data` */
    int64_t *index;   /* each sample's place in key order */
    int64_t *labels;  /* its first folder's place in name order, or -1; NULL if none has a folder */

    /* The rest is in host memory. */
    const char *dtype; /* of decoded data; else NULL */
    uint32_t rank;
    int64_t shape[TW_RANK_MAX + 1];   /* `count` comes first */
    int64_t strides[TW_RANK_MAX + 1]; /* in elements */
    const tw_field *fields;           /* as the options name them; the first is `data` */
    uint32_t skipped;                 /* corrupt samples that were left out */
    const char *skipped_reasons;      /* a terminated message for each, back to back */
    uint32_t padding;                 /* the last samples, which only even out the ranks */
    int64_t *sources; /* on the device: each sample's place in the options' `mix`; else NULL */
} tw_batch_view;

/* The functions on batches may be called from any thread. */
TW_API const tw_batch_view *tw_batch_get(const tw_batch *batch);

/* The batch's fields by name and type. NULL past the last. */
TW_API const tw_column *tw_batch_column(const tw_batch *batch, uint32_t column);

#define TW_KEY_BYTES 4096

/* A sample's name in its archive, its file's key, or else the file's key, '#' and its row. */
TW_API tw_status tw_source_key(tw_source *source, uint64_t sample, char key[TW_KEY_BYTES],
                               tw_error *error);

/* Copies the key of the batch's sample `position`: a plain file's is its path in the folder. */
TW_API tw_status tw_batch_key(const tw_batch *batch, uint32_t position, char key[TW_KEY_BYTES],
                              tw_error *error);

/* Names one more CUstream that uses the batch. The batch's memory is reused only after the work
 * that its streams hold at the last release, so they must exist until then. */
TW_API tw_status tw_batch_use_stream(tw_batch *batch, void *stream, tw_error *error);

TW_API void tw_batch_retain(tw_batch *batch);
TW_API void tw_batch_release(tw_batch *batch);

/* ---- Preparing a source: a decoder's work, done once ---- */

/* Later versions may add fields at the end. */
typedef struct tw_prepare_stats {
    uint64_t samples;
    uint64_t samples_done; /* also by earlier calls */
    uint64_t skipped;      /* by this call */
} tw_prepare_stats;

typedef struct tw_prepare_options {
    size_t struct_size;
    const char *store; /* as for tw_store_open */

    /* tw_prepare calls these now and then, on its own thread. */
    bool (*interrupted)(void *context);
    void (*progress)(void *context, const tw_prepare_stats *stats);
    void *context;

    const tw_tokens_options *tokens; /* its `length` and `pack` do not matter */

    /* In place of `tokens`: images, which are stored as small as their options allow, beside all
     * other fields. The list ends with NULL. */
    const tw_decoding *const *decodings;
} tw_prepare_options;

/* Writes files that tw_source_open takes into a new or empty folder, under any address. After a
 * failure or a kill, the same call goes on with those that are missing. */
TW_API tw_status tw_prepare(tw_source *source, const char *url, const tw_prepare_options *options,
                            tw_error *error);

/* ---- Random access to samples ---- */

/* The samples that a loader would give, numbered in key order, and read into host memory. Unlike
 * other handles, a dataset goes on working in the child of a fork. */
typedef struct tw_dataset tw_dataset;

/* Of the options it takes the store, `glob`, `fields`, the cache and `interrupted`, which reads ask
 * too. `listing` is NULL, or comes from tw_dataset_save: then it fails with TW_CHANGED unless it
 * finds the same samples, and it does not list S3 again. */
TW_API tw_status tw_dataset_open(const char *url, const tw_loader_options *options,
                                 const void *listing, size_t listing_size, tw_dataset **dataset,
                                 tw_error *error);

/* Gives a listing, for the caller to free(), with which a worker process opens the same dataset.
 * The worker must have the same version of the library. */
TW_API tw_status tw_dataset_save(const tw_dataset *dataset, void **listing, size_t *listing_size,
                                 tw_error *error);

/* As for a loader. */
TW_API uint64_t tw_dataset_samples(const tw_dataset *dataset);
TW_API const char *tw_dataset_class(const tw_dataset *dataset, uint32_t label);
TW_API const char *tw_dataset_warning(const tw_dataset *dataset);
TW_API tw_status tw_dataset_key(const tw_dataset *dataset, uint64_t sample, char key[TW_KEY_BYTES],
                                tw_error *error);

/* The bytes in one field of a sample, or 0 if there is none. Without `fields`, it has one field. */
TW_API uint64_t tw_dataset_size(const tw_dataset *dataset, uint64_t sample, uint32_t field);

/* Reads `count` samples at once, as tw_read does. `memory` has an address for each field of the
 * first sample, then for each of the second, and so on. `labels` may be NULL, or gets each sample's
 * label, which is -1 if it has none. */
TW_API tw_status tw_dataset_read(tw_dataset *dataset, const uint64_t *samples, size_t count,
                                 void *const *memory, int64_t *labels, tw_error *error);
TW_API void tw_dataset_close(tw_dataset *dataset);

#ifdef __cplusplus
}
#endif

#endif
