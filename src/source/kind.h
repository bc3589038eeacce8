/* The table that each kind of source fills in. A source owns the addresses with one prefix. */
#pragma once

#include "s3/client/listing.h"
#include "source/dataset.h"

/* What one user's operations share. Start it with the first two fields. */
typedef struct source_context {
    const char *store_folder; /* NULL for the default */
    interrupter stop;

    /* Opened by the first change to the store, so that many writes share a segment. */
    tw_store *store;
    tw_writer *writer;

    /* Of a batch, whose changes to the store wait for its end. */
    bool in_batch;
    bool hands_over;
    bool batch_failed;
    buffer removals; /* addresses, each with a zero byte */
} source_context;

typedef struct source_listing {
    bool by_folder; /* each folder under the prefix is one entry, whose key ends in '/' */

    /* The address names a folder, whether or not it ends in '/'. Such a listing is empty under what
     * a first write would create: a folder, a prefix, a store, or a store's bucket. */
    bool is_folder;
    s3_visit_fn *visit;
    void *context;

    /* The source sets these before the first visit. With no bucket, the entries are buckets. */
    slice bucket;
    size_t prefix_size; /* of the part of each key that the address gives */
} source_listing;

/* A run of an object's bytes, and its place in a file. */
typedef struct file_run {
    uint64_t start; /* in the object */
    uint64_t size;
    int fd;
    uint64_t offset;
    uint32_t *sums; /* NULL, or for the checksum of each block */
} file_run;

/* The bytes of an object that is to be written. Only the caller knows where they lie and how to
 * move them. The source chooses the place, calls the function that suits it, and commits. */
typedef struct source_payload {
    uint64_t size;
    bool is_large;         /* so the free space is checked first */
    bool needs_named_file; /* cuFile refuses a file that has no name */
    tw_status (*to_file)(void *context, const file_run *run, tw_error *error);
    tw_status (*to_s3)(void *context, s3_client *client, slice key, tw_error *error);
    void *context;
} source_payload;

typedef struct source_ops {
    const char *prefix; /* in upper or lower case */

    /* Capabilities. */
    bool is_remote;     /* its addresses are on a server */
    bool is_file_tree;  /* its addresses are paths, and each sample costs an open */
    bool has_urls;      /* it takes its addresses apart itself, as a '?' in one is no wildcard */
    bool has_stamps;    /* a dataset's stamp tells of every change, and not only where it lies */
    bool calls_program; /* to read, which may need a lock that the caller holds */

    /* Lists a dataset into `d`, and sets `d->ops`, through which it is read. */
    tw_status (*open)(dataset *d, const dataset_request *request, tw_error *error);

    /* NULL unless it has manifests. As `open`, but `d` has its samples from one, and the source's
     * own part comes next in the root. TW_CHANGED if the manifest is out of date. */
    tw_status (*reopen)(dataset *d, const dataset_request *request, cursor *root, tw_error *error);

    tw_status (*list)(source_context *c, const char *address, source_listing *l, tw_error *error);

    /* NULL unless it has revisions. Appends an address that always names what this one does now. */
    tw_status (*pin)(source_context *c, const char *address, buffer *pinned, tw_error *error);

    /* Replaces one object, durably, and whole or not at all. */
    tw_status (*write)(source_context *c, const char *address, const source_payload *payload,
                       tw_error *error);

    /* Deletes one object, durably. One that is not there is no error. */
    tw_status (*remove)(source_context *c, const char *address, tw_error *error);
} source_ops;

/* After a failure, puts an action such as "cannot list " and an address before the message. */
static inline tw_status source_blame(tw_status status, const char *action, const char *address,
                                     tw_error *error)
{
    if (status != TW_OK) {
        error_prefix(error, "%s%s", action, address);
    }
    return status;
}

/* `write` and `remove` for a source that is only read. */
static inline tw_status source_refuse_remove(source_context *c, const char *address,
                                             tw_error *error)
{
    return fail(error, TW_INVALID,
                "%s: this kind of address can only be read; expected a path, or a tw:// or "
                "s3:// address",
                address);
}

static inline tw_status source_refuse_write(source_context *c, const char *address,
                                            const source_payload *payload, tw_error *error)
{
    return source_refuse_remove(c, address, error);
}
