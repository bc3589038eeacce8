/* The loader, and the two other ways to read a dataset: preparing it, and random access. */
#ifndef TENSORWELL_LOADER_H
#define TENSORWELL_LOADER_H

#include "decoders.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum tw_shuffle {
    TW_SHUFFLE_EXACT = 0,  /* a permutation of all samples */
    TW_SHUFFLE_BLOCKS = 1, /* for data that is cold or larger than memory */
    TW_SHUFFLE_NONE = 2,   /* key order */
    TW_SHUFFLE_AUTO = 3,   /* the one that suits the format */
    /* As TW_SHUFFLE_BLOCKS, but blocks are short even where each costs a request. */
    TW_SHUFFLE_SHORT_BLOCKS = 4,
} tw_shuffle;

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

    /* For a tw:// or s3:// address: where its listing is saved, so that no other host lists it. One
     * that is missing, damaged or out of date is made there. */
    const char *manifest;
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

    /* The clips that each decoder took, and the frames that NVDEC decoded, prefetch included. */
    uint64_t hardware_clips;
    uint64_t cpu_clips;
    uint64_t hardware_frames;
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

/* The bytes in one field of a sample, or 0 if there is none. Without `fields`, it has one field.
 * It is also 0 if the manifest cannot be read, and the next tw_dataset_read then fails. */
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
