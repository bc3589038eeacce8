/* A dataset is what a source held under an address at one moment: its samples in key order, and
 * the byte ranges of files that make up each. Once open it is read-only, and threads share it. */
#pragma once

#include "base/buffer.h"
#include "base/object_read.h"
#include "base/task.h"
#include "source/keys.h"
#include "store/format/segment.h"

#define DATASET_SAMPLES_MAX (UINT64_C(1) << 40)

/* Where objects are numbered with 32 bits: as files, and for all but a loader's selection. */
#define DATASET_FILES_MAX UINT32_MAX

/* A folder of the store with more keys than this is worth a manifest. */
#define DATASET_LARGE_KEYS 50000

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
typedef tw_status fetch_fn(const dataset *d, source_link *link, object_read *reads, size_t count,
                           const object_read **failed, tw_error *error);

/* How an open dataset is read. Errors name no sample; dataset_name_sample adds that. */
typedef struct dataset_ops {
    const char *name; /* saved loader states hold it */

    /* Capabilities. */
    bool is_remote;       /* it has no local files, and all bytes come from `fetch` */
    bool files_are_cache; /* its files hold only what `fill` has put there, and zeros elsewhere */
    bool is_checksummed;  /* each location has a CRC, and `block_sums` has one for each block */
    bool caches_by_range; /* its cache serves a read only if the same range was read before */
    bool offers_rdma;     /* the RDMA path can ask for its files; see s3_dataset.h */

    /* If it is remote, or its files are a cache and `fill` has given TW_NO_SPACE. */
    fetch_fn *fetch;
    void (*close_link)(source_link *link);

    /* Unless it is remote. */
    tw_status (*open_file)(const dataset *d, uint32_t file, int *fd, tw_error *error);

    /* The error for a file that ends too early, or whose bytes fail their checksum. */
    tw_status (*fail_file)(const dataset *d, uint32_t file, bool cut_short, tw_error *error);

    /* If its files are a cache: fetches what the ranges lack. `fd` is from `open_file`, and the
     * file has the layout of s3/cache/pieces.h. */
    tw_status (*fill)(const dataset *d, uint32_t file, int fd, const file_span *ranges,
                      size_t count, tw_error *error);

    /* Optional, before `fill`: fetches for many files side by side. It may change the reads. */
    tw_status (*prefill)(const dataset *d, object_read *reads, size_t count, uint64_t memory_bytes,
                         tw_error *error);

    /* If it is checksummed: replaces `sums` with the checksum of each block of a location. */
    tw_status (*block_sums)(const dataset *d, const location *l, buffer *sums, tw_error *error);

    void (*name_key)(const dataset *d, const char *key, tw_error *error);
    void (*close)(dataset *d);

    /* The rest are NULL where there is nothing to do. Call them through the functions of the same
     * names below, which describe them. */
    tw_status (*check_file)(const dataset *d, uint32_t file, int fd, tw_error *error);
    void (*add_stats)(const dataset *d, tw_transfer_stats *stats);
    void (*share_with_children)(dataset *d);
    tw_status (*after_fork)(dataset *d, tw_error *error);
    tw_status (*use_cache)(dataset *d, const char *folder, uint64_t limit_bytes, uint64_t pieces,
                           tw_error *error);
    tw_status (*save_listing)(const dataset *d, buffer *listing, tw_error *error);
    tw_status (*origin)(const dataset *d, uint64_t sample, uint64_t *origin, tw_error *error);

    /* If it can have a stamp: writes what its source's `reopen` needs. */
    tw_status (*write_manifest)(const dataset *d, manifest_writer *w, buffer *root,
                                tw_error *error);
} dataset_ops;

typedef struct dataset_request {
    const char *address;
    const char *store;
    bool one_object;   /* else all under the address as a folder, or failing that the one object */
    bool is_brief;     /* the process may well open another soon: see store/kept.h */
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

    /* If set, only these names under the folder are taken, and each must exist. They are in byte
     * order. A server need not allow a listing for this. */
    const char *const *names;
    size_t name_count;

    const char *cache_dir; /* as in tw_store_options */
    uint64_t cache_bytes;

    interrupter stop;
    slice listing; /* from dataset_save_listing, to be taken instead of asking the server */

    bool has_wide_numbers; /* the caller can number DATASET_SAMPLES_MAX objects */
    bool wants_stamp;

    /* If set, a listing that is worth a manifest ends early with TW_CANCELLED, and sets this. */
    bool *is_large;
} dataset_request;

struct dataset {
    const dataset_ops *ops;
    void *state;
    uint64_t count;
    uint64_t bytes;
    buffer locations; /* each sample's first */
    buffer overflow;
    keys *keys;
    size_t base_size; /* of the keys' common part, which names the dataset's folder */
    uint32_t file_count;
    bool reads_in_bulk;   /* a sample costs no open and no request of its own */
    bool has_cache;       /* dataset_use_cache has given it one */
    bool wants_long_runs; /* a run of neighbours may cost a request */

    /* If its source has revisions: the repository and the revision, as an address. Else NULL. */
    const char *pinned;

    /* Digests: of the names and sizes, and of the versions as this kind of source tells them. */
    uint64_t names_digest;
    uint64_t versions_digest;

    /* The same of the extras, which those leave out, so that they do not change a saved state. */
    uint64_t extra_names_digest;
    uint64_t extra_versions_digest;
    uint64_t extra_bytes; /* a part of `bytes` */

    /* For manifests; see dataset_manifest.h. */
    uint64_t stamp;      /* or 0 */
    size_t address_size; /* of what was listed, without a pattern */
    paged *pages;        /* NULL unless it comes from one */
    struct table_groups *groups;

    /* While it is listed. */
    bool has_extras;
    bool latest_is_extra;
    buffer patterns;
    buffer named; /* for each of the request's `names`, a bool: whether it has been seen */
    bool unfiltered;
    uint64_t passed_over;

    /* A file_use for each file, if the files are large and never change, so that mappings of them
     * can be kept. Otherwise empty. */
    buffer uses;
};

/* dataset_open is in source.h. */
void dataset_close(dataset *d);

/* After reading a file: fails unless those were the bytes that the listing saw. */
static inline tw_status dataset_check_file(const dataset *d, uint32_t file, int fd, tw_error *error)
{
    return d->ops->check_file ? d->ops->check_file(d, file, fd, error) : TW_OK;
}

/* Adds the counts of requests, and of a cache. */
void dataset_add_stats(const dataset *d, tw_transfer_stats *stats);

/* Forked children will read it too, and must keep its locks. Each calls dataset_after_fork. */
void dataset_share_with_children(dataset *d);
tw_status dataset_after_fork(dataset *d, tw_error *error);

/* Keeps what is fetched from now on in a folder. NULL means $TENSORWELL_CACHE_DIR, if it is set.
 * `pieces` is how many distinct ranges will be read. */
tw_status dataset_use_cache(dataset *d, const char *folder, uint64_t limit_bytes, uint64_t pieces,
                            tw_error *error);

/* Appends the listing for another process's dataset_request, if listing again is costly. */
tw_status dataset_save_listing(const dataset *d, buffer *listing, tw_error *error);

/* A number that stands for the version of a sample at its source, or 0 if there is none. */
tw_status dataset_origin(const dataset *d, uint64_t sample, uint64_t *origin, tw_error *error);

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

/* It is empty, and has no `ops` yet. NULL if memory runs out. */
dataset *dataset_new(void);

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
