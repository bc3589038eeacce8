#include "store/salvage.h"

#include "base/clock.h"
#include "base/io.h"
#include "store/locks.h"
#include "store/segment.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct salvage {
    tw_store *store;
    task *task;
    catalog *catalog;
    buffer ids;
} salvage;

static tw_status set_catalog_aside(const tw_store *store, tw_error *error)
{
    static const char *const suffixes[] = {"-wal", "-shm", ""};
    int64_t now_ns = clock_ns(CLOCK_REALTIME);
    for (size_t i = 0; i < COUNT_OF(suffixes); i++) {
        char from[32];
        char to[64];
        snprintf(from, sizeof from, CATALOG_NAME "%s", suffixes[i]);
        snprintf(to, sizeof to, "damaged-%" PRId64 ".db%s", now_ns, suffixes[i]);
        int code = io_rename(store->folder_fd, from, to);
        if (code != 0 && code != ENOENT) {
            return fail_errno(error, code, "cannot rename %s/%s", store->folder, from);
        }
    }
    return TW_OK;
}

/* A record outlives its bytes when compaction removes only some of a dead object's segments. */
static bool has_all_segments(const salvage *job, const object *o)
{
    slice extents = o->extents;
    for (extent e; extent_next(&extents, &e);) {
        if (!bsearch(&e.segment, job->ids.data, BUFFER_COUNT(job->ids, uint32_t), sizeof(uint32_t),
                     segment_id_compare)) {
            return false;
        }
    }
    return true;
}

static tw_status read_time(void *context, const object *o, tw_error *error)
{
    *(int64_t *)context = o->facts.modified_ns;
    return TW_OK;
}

static tw_status restore(void *context, slice bucket, const object *o, tw_error *error)
{
    salvage *job = context;
    TRY(task_check(job->task, error));
    /* The store's own rows belong to buckets by their time of creation, which is lost. */
    if (slice_is(bucket, SYSTEM_BUCKET) || o->key.size > KEY_MAX_BYTES ||
        !has_all_segments(job, o)) {
        return TW_OK;
    }
    int64_t id = 0;
    int64_t latest_ns = INT64_MIN;
    TRY(catalog_ensure_bucket(job->catalog, bucket, &id, error));
    TRY(catalog_get(job->catalog, id, o->key, read_time, &latest_ns, error));
    /* A tie is a copy that compaction made, in a later segment. */
    return o->facts.modified_ns >= latest_ns
               ? catalog_put(job->catalog, id, o->key, o->record, error)
               : TW_OK;
}

static tw_status restore_segments(salvage *job, tw_error *error)
{
    TRY(catalog_begin_create(job->catalog, error));
    for (size_t i = 0; i < BUFFER_COUNT(job->ids, uint32_t); i++) {
        uint32_t id = BUFFER_ITEMS(job->ids, uint32_t)[i];
        TRY(catalog_add_segment(job->catalog, &id, error));
        tw_error cause;
        tw_status status = segment_walk(job->store, id, restore, job, &cause);
        if (status == TW_CORRUPT) {
            error_prefix(&cause, "objects may be missing");
            task_problem(job->task, &cause);
        } else if (status != TW_OK) {
            return error_copy(error, &cause);
        }
    }
    return TW_OK;
}

/* One transaction makes the tables and fills them, so a repair that is killed starts over. */
static tw_status rebuild(salvage *job, tw_error *error)
{
    tw_store *store = job->store;
    store_disconnect(store);
    TRY(store_segment_files(store, &job->ids, error));
    TRY(set_catalog_aside(store, error));
    TRY(catalog_open(store->folder, true, &job->catalog, error));
    TRY(catalog_end(job->catalog, restore_segments(job, error), error));
    int code = io_sync_folder(store->folder_fd, ".");
    return code ? fail_errno(error, code, "cannot sync %s", store->folder) : TW_OK;
}

tw_status store_salvage(tw_store *store, task *t, tw_error *error)
{
    bool alone = false;
    TRY(lock_try_exclusive(store->locks_fd, LOCK_OPEN, &alone, error));
    if (!alone) {
        return fail(error, TW_DENIED,
                    "%s: the catalog must be rebuilt; stop the other programs that use the store, "
                    "such as %s",
                    store->folder, lock_find_holder(store->locks_fd, LOCK_OPEN).name);
    }
    salvage job = {.store = store, .task = t};
    tw_status status = rebuild(&job, error);
    catalog_close(job.catalog);
    buffer_free(&job.ids);
    return status == TW_OK ? lock_shared(store->locks_fd, LOCK_OPEN, 1, error) : status;
}
