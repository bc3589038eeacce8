/* A dataset is what a source held under an address at one moment: its samples in key order, and
 * the byte ranges of files that make up each. Once open it is read-only, and threads share it. */
#pragma once

#include "base/buffer.h"
#include "base/task.h"
#include "s3/client/call.h"
#include "source/keys.h"
#include "store/shared/cached.h"

#define DATASET_SAMPLES_MAX UINT32_MAX

typedef struct location {
    uint64_t offset;
    uint32_t file;
    uint32_t size;
    uint32_t crc;  /* of its bytes if the source is checksummed, else the source's own business */
    uint32_t next; /* the sample's next location in `overflow`, from 1; or 0 */
} location;

/* The part of a file that the dataset uses. */
typedef struct file_use {
    uint64_t first;
    uint64_t end;
} file_use;

typedef struct dataset dataset;

/* One thread's way to a remote source. Start it with the first two fields. */
typedef struct source_link {
    unsigned connections;
    interrupter stop;
    void *state;
} source_link;

/* It may reorder the reads. It sets `*failed` if a failure is one object's. */
typedef tw_status fetch_fn(const dataset *d, source_link *link, s3_read *reads, size_t count,
                           const s3_read **failed, tw_error *error);

/* What a source supplies. Errors name no sample; dataset_name_sample adds that. */
typedef struct source_ops {
    const char *name;

    /* A remote source has these two, in place of the next five. */
    fetch_fn *fetch;
    void (*close_link)(source_link *link);

    tw_status (*open_file)(const dataset *d, uint32_t file, int *fd, tw_error *error);

    /* For files that are a cache, and else NULL: as in cached.h, with a descriptor from open_file.
     * Bytes that it lacks read as zeros. */
    tw_status (*fill)(const dataset *d, uint32_t file, int fd, const file_span *ranges,
                      size_t count, tw_error *error);

    fetch_fn *fetch_past_cache; /* with `close_link`, for when `fill` gives TW_NO_SPACE */

    /* After reading: were those the bytes that the listing saw? NULL if they cannot change. */
    tw_status (*check_file)(const dataset *d, uint32_t file, int fd, tw_error *error);

    /* Replaces `sums` with the checksum of each block of a location. NULL if there are none. */
    tw_status (*block_sums)(const dataset *d, const location *l, buffer *sums, tw_error *error);

    /* The error for a file that ends too early, or whose bytes fail their checksum. */
    tw_status (*fail_file)(const dataset *d, uint32_t file, bool cut_short, tw_error *error);

    void (*name_key)(const dataset *d, const char *key, tw_error *error);
    void (*close)(dataset *d);

    /* For a source that talks to S3, and else NULL. */
    void (*add_stats)(const dataset *d, tw_transfer_stats *stats);
    tw_status (*after_fork)(dataset *d, tw_error *error);

    /* For a source that holds locks, and else NULL: children will read it too, and must keep them.
     */
    void (*share_with_children)(dataset *d);
} source_ops;

typedef struct dataset_request {
    const char *address;
    const char *store;
    bool one_object;   /* else all under the address as a folder, or failing that the one object */
    bool keep_markers; /* the empty objects, named like "a/", that stand for folders */

    /* If not 0, this looks for certain files among others: in names of at most so many parts, and
     * past folders and links that cannot be read. */
    unsigned depth;

    /* These get keys from the dataset's folder on. Any may be NULL. An address that names nothing,
     * and has a wildcard, is a folder and a glob. One that names an object is never filtered. */
    const char *glob;
    bool (*wants)(void *context, slice name);
    tw_status (*visit)(void *context, slice name, tw_error *error); /* what is taken, in order */

    /* Gets each name that the glob or `wants` leaves out, and folders' names, which end in '/'. If
     * it returns true, the object is listed all the same, as an extra. Then `wants` is asked again.
     */
    bool (*unselected)(void *context, slice name, bool matches_glob);
    void *context;

    const char *cache_dir; /* as in tw_store_options */
    uint64_t cache_bytes;

    interrupter stop;
    slice listing; /* from remote_save_listing, to be taken instead of asking the server */
} dataset_request;

struct dataset {
    const source_ops *ops;
    void *state;
    uint64_t count;
    uint64_t bytes;
    buffer locations; /* each sample's first */
    buffer overflow;
    keys *keys;
    size_t base_size; /* of the keys' common part, which names the dataset's folder */
    uint32_t file_count;
    bool reads_in_bulk;   /* a sample costs no open and no request of its own */
    bool wants_long_runs; /* but a run of neighbours may cost a request */

    /* Digests: of the names and sizes, and of the versions as this kind of source tells them. */
    uint64_t names_digest;
    uint64_t versions_digest;

    /* The same of the extras, which those leave out, so that they do not change a saved state. */
    uint64_t extra_names_digest;
    uint64_t extra_versions_digest;
    uint64_t extra_bytes; /* a part of `bytes` */

    /* While it is listed. */
    bool has_extras;
    bool latest_is_extra;
    buffer patterns;
    bool unfiltered;
    uint64_t passed_over;

    /* A file_use for each file, if the files are large and never change, so that mappings of them
     * can be kept. Otherwise empty. */
    buffer uses;
};

/* An address with no sample under it is TW_NOT_FOUND. */
tw_status dataset_open(const dataset_request *request, dataset **opened, tw_error *error);
void dataset_close(dataset *d);

/* Makes the extras count as the other objects do. */
void dataset_count_extras(dataset *d);

/* Puts a sample's address before an error's message. */
void dataset_name_sample(const dataset *d, uint64_t sample, tw_error *error);

/* The same after a failure only. Returns `status`. */
static inline tw_status dataset_blame(const dataset *d, uint64_t sample, tw_status status,
                                      tw_error *error)
{
    if (status != TW_OK) {
        dataset_name_sample(d, sample, error);
    }
    return status;
}

static inline const location *dataset_first(const dataset *d, uint64_t sample)
{
    return &BUFFER_ITEMS(d->locations, location)[sample];
}

static inline void dataset_prefetch(const dataset *d, uint64_t sample)
{
    /* A location may straddle two lines. */
    __builtin_prefetch(&dataset_first(d, sample)->offset);
    __builtin_prefetch(&dataset_first(d, sample)->next);
}

static inline const location *dataset_next(const dataset *d, const location *l)
{
    return l->next ? &BUFFER_ITEMS(d->overflow, location)[l->next - 1] : NULL;
}

static inline uint64_t dataset_sample_bytes(const dataset *d, uint64_t sample)
{
    uint64_t bytes = 0;
    for (const location *l = dataset_first(d, sample); l; l = dataset_next(d, l)) {
        bytes += l->size;
    }
    return bytes;
}

/* ---- For sources ---- */

/* The address has turned out to name one object, with this key. */
void dataset_take_one(dataset *d, slice key);

/* `empty` tells a folder's marker from an object with such a key. */
bool dataset_wants(dataset *d, const dataset_request *request, slice key, bool empty);

/* A sample, then each of its locations, of which it has one at least. */
tw_status dataset_add_sample(dataset *d, const dataset_request *request, slice key,
                             uint32_t version, tw_error *error);
tw_status dataset_add_location(dataset *d, location l, tw_error *error);

/* The locations of a sample that is all of a file. */
tw_status dataset_add_whole_file(dataset *d, location first, uint64_t size, tw_error *error);
