#include "store/shared/objects.h"

#include "base/io.h"
#include "s3/cache/folder.h"
#include "s3/cache/pieces.h"
#include "store/locks.h"
#include "store/segments.h"
#include "store/shared/cached.h"
#include "store/shared/collect.h"
#include "store/shared/ids.h"
#include "store/shared/lease.h"
#include "store/shared/shared.h"

static tw_status create(tw_store *store, int locks_fd, uint32_t *id, int *fd, tw_error *error)
{
    TRY(ids_take(store, id, error));
    io_make_folder(store->folder_fd, SEGMENTS_NAME);
    TRY(lock_shared(locks_fd, LOCK_WRITING(*id), 1, error));
    return segment_create_file(store, *id, fd, error);
}

/* None has a writer: each got its row in the one commit that pointed new objects at it. */
static tw_status list(const tw_store *store, catalog *c, buffer *found, uint64_t *being_written,
                      tw_error *error)
{
    buffer all = {0};
    tw_status status = catalog_remote_segments(c, 0, UINT32_MAX, &all, error);
    for (size_t i = 0; i < BUFFER_COUNT(all, segment_row); i++) {
        const segment_row *row = &BUFFER_ITEMS(all, segment_row)[i];
        if (row->size > 0 && row->died_s == 0) {
            buffer_append(found, row, sizeof *row);
        }
    }
    buffer_free(&all);
    return found->failed ? fail_memory(error) : status;
}

static tw_status find_any(const tw_store *store, bool *any, tw_error *error)
{
    buffer found = {0};
    tw_status status = prefix_list(&shared_of(store)->s3, SEGMENTS_NAME "/", 1, &found, error);
    *any = found.size > 0;
    buffer_free(&found);
    return status;
}

/* They are only marked dead here, and collect.c deletes them later. The caller has just synced,
 * which reads S3's clock. */
static tw_status retire(const tw_store *store, catalog *c, slice ids, tw_error *error)
{
    for (size_t i = 0; i < BUFFER_COUNT(ids, uint32_t); i++) {
        uint32_t id = BUFFER_ITEMS(ids, const uint32_t)[i];
        TRY(catalog_mark_dead(c, id, shared_of(store)->s3.now_s, error));
    }
    return TW_OK;
}

static remote_info describe(const tw_store *store)
{
    const shared *sh = shared_of(store);
    return (remote_info){sh->s3.client,      sh->s3.prefix,
                         sh->grace_period_s, {(const char *)sh->id, sizeof sh->id},
                         *sh->cached_bytes,  sh->cache_bytes / 100 * CACHED_TRIM_PERCENT};
}

static tw_status upload(const tw_store *store, uint32_t id, int fd, uint64_t size, tw_error *error)
{
    char name[SEGMENT_PATH_BYTES];
    void *bytes = NULL;
    segment_path(id, name);
    int code = io_map(fd, 0, size, &bytes);
    code = code ? code : io_populate(bytes, size);
    tw_status status = code ? fail_errno(error, code, "cannot read %s/%s", store->folder, name)
                            : prefix_put(&shared_of(store)->s3, name, (slice){bytes, size}, error);
    io_unmap(bytes, size);
    if (status == TW_OK) {
        cached_adopt(store, fd, size);
    } else {
        io_unlink(store->folder_fd, name);
    }
    return status;
}

static tw_status fetch(const tw_store *store, uint32_t id, int fd, const file_span *ranges,
                       size_t count, fetch_mode mode, tw_error *error)
{
    if (mode != FETCH_NO_WAIT) {
        return cached_fill(store, id, fd, ranges, count, mode == FETCH_AHEAD, error);
    }
    bool present =
        count == 1 && pieces_are_present(fd, pieces_of(ranges->offset, ranges->size), true);
    return present ? TW_OK : TW_WOULD_WAIT;
}

static void invalidate(int fd, file_span range)
{
    pieces_forget(fd, pieces_of(range.offset, range.size));
}

static tw_status after_fork(const tw_store *store, lease *l, tw_error *error)
{
    shared_init_mutexes(shared_of(store));
    prefix_after_fork(&shared_of(store)->s3);
    return lease_start(l, error);
}

const segment_ops s3_segments = {
    .remote = true,
    .max_bytes = 64 * MIB,
    .create = create,
    .open = cached_open,
    .list = list,
    .find_any = find_any,
    .retire = retire,
    .describe = describe,
    .upload = upload,
    .remove = collect_segment,
    .fetch = fetch,
    .prefetch = cached_prefetch,
    .download = cached_read_past,
    .touch = cache_touch,
    .invalidate = invalidate,
    .trim = cached_trim,
    .collect = collect_garbage,
    .open_lease = lease_open,
    .close_lease = lease_close,
    .after_fork = after_fork,
};
