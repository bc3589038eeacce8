/* The store: buckets, objects and transactions. */
#ifndef TENSORWELL_STORE_H
#define TENSORWELL_STORE_H

#include "common.h"

#ifdef __cplusplus
extern "C" {
#endif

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

#ifdef __cplusplus
}
#endif

#endif
