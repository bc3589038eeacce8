/* A store back end says where the segments and the catalog live, and how a commit counts.
 *
 * Every store has a folder on this machine, with a catalog and segment files in it, and all reading
 * and writing goes through that folder. A back end decides what the folder stands for: it is either
 * the store itself, or a cache of a store that lives elsewhere.
 *
 * The table has two parts, so that back ends can share a way to keep segments. Some operations
 * exist only with a capability, as marked. open.c has the list of back ends. */
#pragma once

#include "base/object_read.h"
#include "store/catalog/catalog.h"
#include "store/format/segment.h"

/* For `since_ns`: any catalog will do that has caught up once. */
#define SYNC_ANY_TIME 1

/* The tries at one commit. Starts as zeros. */
typedef struct attempts {
    int64_t started_ns; /* the latest */
    int64_t lost_ns;    /* in those that other nodes have won */
    unsigned losses;
    bool fresh; /* the catalog has been synced since the change was asked for */
    bool again; /* another node has committed first, so the transaction must be run again */
} attempts;

/* Where remote segments are, and how much of them this node keeps. */
typedef struct remote_info {
    struct s3_client *client;
    const char *prefix;     /* a segment's key is this, followed by its segment_path */
    int64_t grace_period_s; /* a dead segment stays readable for this long */
    slice store_id;
    uint64_t cached_bytes;
    uint64_t cacheable_bytes; /* a larger dataset would push itself out of the cache */
} remote_info;

typedef enum fetch_mode {
    FETCH_EXACT,
    FETCH_AHEAD,   /* also what follows, if the reads seem to be in order */
    FETCH_NO_WAIT, /* nothing: a missing range gives TW_WOULD_WAIT */
} fetch_mode;

typedef struct compact_result {
    uint64_t segments_removed;
    uint64_t freed_bytes;     /* their size, less the bytes copied */
    uint64_t segments_in_use; /* left for next time, since a reader or writer has them */
    uint64_t segments_in_quarantine;
    uint64_t segments_without_room; /* left with their dead bytes, since the disk is too full */
    bool busy;                      /* it has failed only because another compaction is running */
} compact_result;

/* What a node knows of the turns to compact. Starts as zeros. */
typedef struct turn_state {
    int64_t position; /* the log's, at the latest look */
    int64_t last_s;   /* when the latest turn that it has seen was taken, by any node */
    bool changed;     /* set by a look that finds any commit besides turns; the caller clears it */
    bool taken;       /* by this node, at the latest look */
} turn_state;

/* Keeps remote segments for a reader for longer than the grace period. */
typedef struct lease lease;

typedef struct segment_ops {
    /* A segment is an S3 object, which never changes once it is uploaded, and its file in the
     * folder is a cache. Without this, the file is the segment: syncing it makes it durable, and
     * locks in the folder tell of all its users. */
    bool remote;
    uint32_t max_bytes;

    /* Makes the empty file of a segment with a new id, and takes its LOCK_WRITING on `locks_fd`. */
    tw_status (*create)(tw_store *store, int locks_fd, uint32_t *id, int *fd, tw_error *error);
    tw_status (*open)(const tw_store *store, uint32_t id, int *fd, tw_error *error);
    /* Appends a segment_row for each live segment that has no writer, by ascending id. */
    tw_status (*list)(const tw_store *store, catalog *c, buffer *found, uint64_t *being_written,
                      tw_error *error);
    /* Whether any segment exists, whatever the catalog says. */
    tw_status (*find_any)(const tw_store *store, bool *any, tw_error *error);
    /* Records that no object needs these segments. `ids` is an array of uint32_t. */
    tw_status (*retire)(const tw_store *store, catalog *c, slice ids, tw_error *error);

    /* ---- Only with `remote` ---- */

    remote_info (*describe)(const tw_store *store);
    /* Uploads a finished file, which then stays as part of the cache. */
    tw_status (*upload)(const tw_store *store, uint32_t id, int fd, uint64_t size, tw_error *error);
    tw_status (*remove)(const tw_store *store, uint32_t id, tw_error *error);
    /* Makes the file hold the ranges, which ascend. TW_NO_SPACE if the disk cannot take them. */
    tw_status (*fetch)(const tw_store *store, uint32_t id, int fd, const file_span *ranges,
                       size_t count, fetch_mode mode, tw_error *error);
    /* Saves later fetches their round trips; see cached_prefetch. */
    tw_status (*prefetch)(const tw_store *store, const object_read *reads, size_t count,
                          uint64_t memory_bytes, tw_error *error);
    /* Downloads a range into memory, and caches nothing. `data` ends where the segment does. */
    tw_status (*download)(const tw_store *store, uint32_t id, file_span range, buffer *data,
                          tw_error *error);
    /* Counts as a use of the file. False if it has been evicted from the cache. */
    bool (*touch)(int fd);
    /* Makes the next fetch download the range again. */
    void (*invalidate)(int fd, file_span range);
    /* Evicts files until the cache takes at most so many bytes. */
    void (*trim)(const tw_store *store, uint64_t bytes);
    /* Deletes what has been dead for the grace period, and is in no lease. */
    tw_status (*collect)(tw_store *store, task *t, compact_result *result, tw_error *error);
    /* `ids` is an array of uint32_t. Close the lease after a failure too. */
    tw_status (*open_lease)(const tw_store *store, slice ids, lease **opened, tw_error *error);
    void (*close_lease)(lease *l);
    /* In the child of a fork, before it reads. The child gets a lease of its own. */
    tw_status (*after_fork)(const tw_store *store, lease *l, tw_error *error);
} segment_ops;

/* Turns the old document of access keys, which is NULL if there is none, into the new one. */
typedef tw_status keys_edit_fn(void *context, const buffer *old, buffer *edited, tw_error *error);

typedef struct store_backend {
    const segment_ops *segments;
    /* The folder's catalog is a replica, and other nodes commit too. It may lag, and may be thrown
     * away and made again at any time. Without this, it is the only catalog, and segments describe
     * their objects so that a repair can rebuild it. */
    bool replicated;
    /* With `replicated`: the catalog is on a server, and the folder has no replica. It never lags,
     * but every lookup waits for the network. */
    bool catalog_is_remote;
    const char *keys_name; /* follows the store's name in messages */

    bool (*accepts)(const char *address);
    /* Opens the folder. The catalog may be missing or damaged. `close` follows a failure too. */
    tw_status (*open)(tw_store *store, const char *address, const tw_store_options *options,
                      tw_error *error);
    /* Checks the catalog's version, and with `create` makes the catalog of a new store. */
    tw_status (*open_catalog)(tw_store *store, bool create, tw_error *error);
    void (*close)(tw_store *store);
    /* Opens a connection of the caller's own. */
    tw_status (*connect)(const tw_store *store, catalog **c, tw_error *error);
    /* Ends a transaction that writes, as catalog_end does. If another node has committed first, it
     * sets `tries->again` and gives TW_OK. */
    tw_status (*commit)(tw_store *store, catalog *c, tw_status status, attempts *tries,
                        tw_error *error);
    /* The back end's own upkeep, which a server runs every few seconds. */
    tw_status (*tend)(tw_store *store, task *t, tw_error *error);

    tw_status (*read_keys)(const tw_store *store, buffer *text, bool *found, tw_error *error);
    /* Atomic and durable. `edit` may run several times. */
    tw_status (*edit_keys)(tw_store *store, keys_edit_fn *edit, void *context, tw_error *error);
    /* Changes whenever the keys do. */
    uint64_t (*keys_stamp)(const tw_store *store);

    /* ---- Only with `replicated`. store.h wraps most of these for any store. ---- */

    /* Makes the folder again if it has been wiped. */
    tw_status (*attach)(const tw_store *store, tw_error *error);
    /* Applies every commit that was acknowledged before `since_ns`, by the monotonic clock. */
    tw_status (*sync)(tw_store *store, int64_t since_ns, tw_error *error);
    bool (*is_synced)(const tw_store *store, int64_t since_ns);
    /* Whether the connection is to the latest replica; with `filled`, to the latest that has caught
     * up once. A new replica is empty at first. */
    bool (*is_current)(const tw_store *store, const catalog *c, bool filled);
    /* Throws away the damaged replica that the connection is to. */
    void (*discard)(const tw_store *store, const catalog *c);
    /* Before each try at a commit. */
    tw_status (*prepare)(tw_store *store, attempts *tries, tw_error *error);
    /* Takes the turn to compact, if it has come. One node gets it in each grace period. */
    tw_status (*take_turn)(tw_store *store, turn_state *seen, tw_error *error);
} store_backend;
