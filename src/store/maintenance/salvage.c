#include "store/maintenance/salvage.h"

#include "base/clock.h"
#include "base/io.h"
#include "store/catalog/ledger.h"
#include "store/catalog/quarantine.h"
#include "store/catalog/versions.h"
#include "store/kept.h"
#include "store/locks.h"
#include "store/maintenance/drive_tidy.h"
#include "store/maintenance/rescue.h"
#include "store/segments.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

/* A link to the catalog that was set aside, for as long as no rebuild has got through. */
#define REBUILDING_NAME "rebuilding"
#define ASIDE_NAME_BYTES 64

typedef struct segment_seen {
    uint32_t id;
    bool registered;
    bool fresh; /* its records have not been in this catalog */
    bool damaged;
    bool incomplete; /* it has part of an object whose other segments are missing */
    uint64_t file_bytes;
    uint64_t data_bytes;      /* without holes */
    uint64_t described_bytes; /* at most this much do records of any age account for */
} segment_seen;

typedef struct salvage {
    tw_store *store;
    task *task;
    catalog *catalog;
    buffer segments; /* of segment_seen, ascending */
    buffer rescued;  /* of rescued_bucket */
    size_t fresh_count;
    bool has_quarantine;
    uint64_t restored;
} salvage;

static tw_status set_catalog_aside(const tw_store *store, tw_error *error)
{
    static const char *const suffixes[] = {"-wal", "-shm", ""};
    char aside[ASIDE_NAME_BYTES];
    snprintf(aside, sizeof aside, "damaged-%" PRId64 ".db", clock_ns(CLOCK_REALTIME));
    if (symlinkat(aside, store->folder_fd, REBUILDING_NAME) != 0 && errno != EEXIST) {
        return fail_errno(error, errno, "cannot write in %s", store->folder);
    }
    for (size_t i = 0; i < COUNT_OF(suffixes); i++) {
        char from[32];
        char to[ASIDE_NAME_BYTES + 8];
        snprintf(from, sizeof from, CATALOG_NAME "%s", suffixes[i]);
        snprintf(to, sizeof to, "%s%s", aside, suffixes[i]);
        int code = io_rename(store->folder_fd, from, to);
        if (code != 0 && code != ENOENT) {
            return fail_errno(error, code, "cannot rename %s/%s", store->folder, from);
        }
    }
    return TW_OK;
}

static tw_status see_segment(salvage *job, uint32_t id, const buffer *registered, tw_error *error)
{
    struct stat info;
    tw_error cause;
    tw_status status = segment_stat(job->store, id, &info, &cause);
    if (status != TW_OK) {
        /* Compaction may have removed it just now. */
        return status == TW_NOT_FOUND ? TW_OK : error_copy(error, &cause);
    }
    segment_seen s = {.id = id, .fresh = true, .file_bytes = (uint64_t)info.st_size};
    s.data_bytes = MIN(s.file_bytes, (uint64_t)info.st_blocks * 512);
    s.registered = SEGMENT_FIND(*registered, uint32_t, id);
    if (s.registered) {
        uint64_t noted_bytes = s.file_bytes;
        TRY(quarantine_segment_bytes(job->catalog, id, &noted_bytes, error));
        s.fresh = noted_bytes != s.file_bytes;
    }
    job->fresh_count += s.fresh;
    buffer_append(&job->segments, &s, sizeof s);
    return job->segments.failed ? fail_memory(error) : TW_OK;
}

/* A row comes before its file and goes after it. So in a transaction that writes, a file without a
 * row is not another process's work in progress. */
static tw_status see_segments(salvage *job, tw_error *error)
{
    buffer files = {0};
    buffer registered = {0};
    tw_status status = store_segment_files(job->store, &files, error);
    if (status == TW_OK) {
        status = catalog_segments(job->catalog, &registered, error);
    }
    for (size_t i = 0; status == TW_OK && i < BUFFER_COUNT(files, uint32_t); i++) {
        status = see_segment(job, BUFFER_ITEMS(files, uint32_t)[i], &registered, error);
    }
    buffer_free(&files);
    buffer_free(&registered);
    return status;
}

/* Whether the record has bytes in a fresh segment, and none in a missing one. A segment may be
 * missing because its drive is away, or because compaction removed part of a dead object. */
static bool account_for(const salvage *job, slice bucket, const object *o)
{
    bool fresh = false;
    bool whole = true;
    slice extents = o->extents;
    for (extent e; extent_next(&extents, &e);) {
        whole &= SEGMENT_FIND(job->segments, segment_seen, e.segment) != NULL;
    }
    extents = o->extents;
    for (extent e; extent_next(&extents, &e);) {
        segment_seen *s = SEGMENT_FIND(job->segments, segment_seen, e.segment);
        if (s) {
            s->described_bytes += extent_footprint(&e, bucket, o) + SEGMENT_OVERHEAD_BYTES;
            s->incomplete |= !whole;
            fresh |= s->fresh;
        }
    }
    return fresh && whole;
}

static bool has_anchor(const object *o)
{
    slice extents = o->extents;
    for (extent e; extent_next(&extents, &e);) {
        if (e.size == 0) {
            return true;
        }
    }
    return false;
}

/* What a rescue has brought stands, since it knows of deletes and of lifetimes. */
static tw_status is_settled(const salvage *job, const bucket_info *bucket, slice key, bool found,
                            bool *settled, tw_error *error)
{
    for (size_t i = 0; i < BUFFER_COUNT(job->rescued, rescued_bucket); i++) {
        const rescued_bucket *r = &BUFFER_ITEMS(job->rescued, rescued_bucket)[i];
        *settled |= r->id == bucket->id && (r->is_whole || found);
    }
    if (*settled || found) {
        return TW_OK;
    }
    found_row newest = {0};
    tw_status status = versions_find_retired(job->catalog, bucket, key, &newest, error);
    *settled = newest.found && (newest.object.facts.life.flags & LIFE_MARKER);
    buffer_free(&newest.data);
    return status;
}

static tw_status restore(void *context, slice bucket, const object *o, tw_error *error)
{
    salvage *job = context;
    TRY(task_check(job->task, error));
    /* The store's own rows belong to buckets by their time of creation, which is lost. Past rows
     * and versions are not accounted for either, so their segments go to the quarantine. */
    if (slice_is(bucket, SYSTEM_BUCKET) || area_of_name(bucket) != AREA_CURRENT ||
        o->key.size > KEY_MAX_BYTES || !account_for(job, bucket, o)) {
        return TW_OK;
    }
    bucket_info info;
    object latest;
    bool found = false;
    TRY(catalog_ensure_bucket(job->catalog, bucket, &info, error));
    TRY(catalog_find(job->catalog, info.id, o->key, &latest, &found, error));
    bool settled = false;
    TRY(is_settled(job, &info, o->key, found, &settled, error));
    if (settled) {
        return TW_OK;
    }
    if (!found && job->has_quarantine) {
        TRY(quarantine_find(job->catalog, (url){bucket, o->key}, &latest, &found, error));
    }
    job->restored += !found;
    /* A tie is a copy that compaction made, in a later segment. */
    if (found && o->facts.modified_ns < latest.facts.modified_ns) {
        return TW_OK;
    }
    /* A copy is described in another segment than its bytes. */
    if (has_anchor(o)) {
        TRY(ledger_note_shared(job->catalog, o->extents, error));
    }
    if (found && object_has_same_bytes(o, &latest)) {
        object same = *o;
        same.facts.life = latest.facts.life;
        return current_put(job->catalog, &info, &same, error);
    }
    return versions_put(job->catalog, &info, o, &(lifetime){0}, error);
}

static tw_status walk_segment(salvage *job, segment_seen *s, tw_error *error)
{
    tw_error cause;
    tw_status status = segment_walk(job->store, s->id, restore, job, &cause);
    s->damaged = status == TW_CORRUPT;
    if (s->damaged && s->fresh) {
        error_prefix(&cause, "objects may be missing");
        task_problem(job->task, &cause);
    }
    return status == TW_OK || s->damaged ? TW_OK : error_copy(error, &cause);
}

/* The directory that describes a segment's bytes may lie in one that is away, or be cut off. */
static tw_status register_segment(salvage *job, segment_seen *s, tw_error *error)
{
    if (!s->registered) {
        TRY(catalog_add_segment(job->catalog, &s->id, error));
    }
    bool explained = !s->damaged && !s->incomplete &&
                     s->data_bytes <= s->described_bytes + SEGMENT_OVERHEAD_BYTES;
    /* One that is registered has a row in the quarantine, which must learn the new size. */
    if (explained && !s->registered) {
        return TW_OK;
    }
    return quarantine_add_segment(job->catalog, s->id, s->file_bytes, error);
}

/* Any directory may describe bytes of a fresh segment, so all are read. */
static tw_status restore_segments(salvage *job, tw_error *error)
{
    TRY(drives_tidy(job->store, false, error));
    TRY(see_segments(job, error));
    TRY(quarantine_has_objects(job->catalog, &job->has_quarantine, error));
    segment_seen *segments = BUFFER_ITEMS(job->segments, segment_seen);
    size_t count = job->fresh_count > 0 ? BUFFER_COUNT(job->segments, segment_seen) : 0;
    for (size_t i = 0; i < count; i++) {
        if (!lock_is_held(job->store->locks_fd, LOCK_WRITING(segments[i].id))) {
            TRY(walk_segment(job, &segments[i], error));
        }
    }
    for (size_t i = 0; i < count; i++) {
        if (segments[i].fresh) {
            TRY(register_segment(job, &segments[i], error));
        }
    }
    return ledger_close(job->catalog, error);
}

static tw_status rescue(salvage *job, tw_error *error)
{
    char aside[ASIDE_NAME_BYTES] = "";
    catalog *old = NULL;
    tw_status status = TW_OK;
    if (readlinkat(job->store->folder_fd, REBUILDING_NAME, aside, sizeof aside - 1) > 0 &&
        catalog_open_named(job->store->folder, aside, false, &old, NULL) == TW_OK) {
        status = rescue_history(old, job->catalog, job->task, &job->rescued, error);
    }
    catalog_close(old);
    return status;
}

static tw_status fill_new_catalog(salvage *job, tw_error *error)
{
    TRY(catalog_begin_create(job->catalog, error));
    TRY(rescue(job, error));
    TRY(restore_segments(job, error));
    size_t count = BUFFER_COUNT(job->segments, segment_seen);
    uint32_t last = count ? BUFFER_ITEMS(job->segments, segment_seen)[count - 1].id : 0;
    return catalog_skip_segment_ids(job->catalog, last, error);
}

/* One transaction makes the tables and fills them, so a repair that is killed starts over. */
static tw_status rebuild(salvage *job, tw_error *error)
{
    tw_store *store = job->store;
    store_disconnect(store);
    TRY(set_catalog_aside(store, error));
    TRY(catalog_open(store->folder, true, &job->catalog, error));
    TRY(catalog_end(job->catalog, fill_new_catalog(job, error), error));
    io_unlink(store->folder_fd, REBUILDING_NAME);
    int code = io_sync_folder(store->folder_fd, ".");
    return code ? fail_errno(error, code, "cannot sync %s", store->folder) : TW_OK;
}

tw_status salvage_rebuild(tw_store *store, task *t, tw_error *error)
{
    bool alone = false;
    TRY(lock_try_exclusive(store->locks_fd, LOCK_OPEN, &alone, error));
    /* A program that has just read from the store lets go of it by itself. */
    for (int i = 0; !alone && i < KEPT_STORE_WAITS; i++) {
        sleep_ns(KEPT_STORE_NS);
        TRY(lock_try_exclusive(store->locks_fd, LOCK_OPEN, &alone, error));
    }
    if (!alone) {
        return fail(error, TW_DENIED,
                    "%s: the catalog must be rebuilt; stop the other programs that use the store, "
                    "such as %s",
                    store->folder, lock_find_holder(store->locks_fd, LOCK_OPEN).name);
    }
    salvage job = {.store = store, .task = t};
    tw_status status = rebuild(&job, error);
    catalog_close(job.catalog);
    buffer_free(&job.rescued);
    buffer_free(&job.segments);
    return status == TW_OK ? lock_shared(store->locks_fd, LOCK_OPEN, 1, error) : status;
}

tw_status salvage_adopt(tw_store *store, task *t, uint64_t *restored, tw_error *error)
{
    salvage job = {.store = store, .task = t};
    TRY(store_begin(store, true, &job.catalog, error));
    tw_status status = store_end(store, job.catalog, restore_segments(&job, error), error);
    *restored += job.restored;
    buffer_free(&job.segments);
    return status;
}

tw_status salvage_count_unknown(tw_store *store, size_t *count, tw_error *error)
{
    salvage job = {.store = store};
    TRY(store_begin(store, false, &job.catalog, error));
    tw_status status = store_end(store, job.catalog, see_segments(&job, error), error);
    *count = 0;
    for (size_t i = 0; i < BUFFER_COUNT(job.segments, segment_seen); i++) {
        const segment_seen *s = &BUFFER_ITEMS(job.segments, segment_seen)[i];
        /* A writer may have made its file since this transaction began. */
        *count += s->fresh && !lock_is_held(store->locks_fd, LOCK_WRITING(s->id));
    }
    buffer_free(&job.segments);
    return status;
}
