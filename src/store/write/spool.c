#include "store/write/spool.h"

#include "base/crc32c.h"
#include "base/io.h"
#include "store/locks.h"
#include "store/write/uploads.h"

#include <stdlib.h>

#define WRITEBACK_BYTES (2 * MIB)

typedef struct spool_segment {
    segment segment;
    int locks_fd;
    atomic_uint holders; /* the spool, and each run */
} spool_segment;

typedef struct run {
    spool_segment *home;
    extent extent;
    int fd; /* a sync through it reports any failed write since it was opened */
} run;

static void discard(spool_segment *home)
{
    segment_close(&home->segment);
    io_close(&home->locks_fd);
    free(home);
}

static void release(spool_segment *home)
{
    if (home && --home->holders == 0) {
        discard(home);
    }
}

void spool_seal(spool *s)
{
    pthread_mutex_lock(&s->mutex);
    for (size_t i = 0; i < SPOOL_SEGMENTS; i++) {
        release(s->segments[i]);
        s->segments[i] = NULL;
    }
    pthread_mutex_unlock(&s->mutex);
}

static tw_status start_segment(spool_segment *home, tw_store *store, tw_error *error)
{
    TRY(store_open_locks(store, &home->locks_fd, error));
    TRY(segment_start(&home->segment, store, home->locks_fd, error));
    /* One empty frame makes the header and the name durable. The blank after it ends the frames. */
    TRY(segment_align(&home->segment, 0, error));
    TRY(segment_sync(&home->segment, error));
    return segment_skip(&home->segment, SEGMENT_OVERHEAD_BYTES, error);
}

static unsigned holders(const spool_segment *home)
{
    return home ? home->holders : 1;
}

/* Under the mutex. */
static tw_status take_run(spool *s, run *r, tw_error *error)
{
    spool_segment **place = s->segments;
    for (size_t i = 1; i < SPOOL_SEGMENTS; i++) {
        place = holders(s->segments[i]) < holders(*place) ? &s->segments[i] : place;
    }
    if (!*place || (*place)->segment.end + r->extent.size > s->store->segment_bytes) {
        spool_segment *home = malloc(sizeof *home);
        if (!home) {
            return fail_memory(error);
        }
        *home = (spool_segment){.locks_fd = -1, .holders = 1};
        tw_status status = start_segment(home, s->store, error);
        if (status != TW_OK) {
            discard(home);
            return status;
        }
        release(*place);
        *place = home;
    }
    segment *target = &(*place)->segment;
    r->home = *place;
    r->home->holders++;
    /* Runs share no page, so that a failed write of one cannot harm another. */
    r->extent.segment = target->id;
    r->extent.offset = align_up(target->end, DIRECT_ALIGN);
    target->end = r->extent.offset + r->extent.size + extent_table_bytes(r->extent.size);
    return TW_OK;
}

static tw_status fail_run(const spooled *o, const run *r, int code, const char *action,
                          tw_error *error)
{
    /* No more runs go into a file that has failed. */
    spool_seal(o->spool);
    return fail_errno(error, code, "cannot %s segment %u in %s", action, r->extent.segment,
                      o->spool->store->folder);
}

static tw_status begin_run(spooled *o, tw_error *error)
{
    spool *s = o->spool;
    run r = {.extent.size = (uint32_t)MIN(o->left, s->store->segment_bytes), .fd = -1};
    if (!buffer_reserve(&o->runs, sizeof r)) {
        return fail_memory(error);
    }
    TRY(store_check_room(s->store, o->left, error));
    spool own = {s->store, PTHREAD_MUTEX_INITIALIZER};
    spool *from = store_is_remote(s->store) ? &own : s;
    pthread_mutex_lock(&from->mutex);
    tw_status status = take_run(from, &r, error);
    pthread_mutex_unlock(&from->mutex);
    spool_seal(&own);
    TRY(status);
    char path[SEGMENT_PATH_BYTES];
    segment_path(r.extent.segment, path);
    int code = io_open(s->store->folder_fd, path, O_WRONLY, &r.fd);
    buffer_append(&o->runs, &r, sizeof r);
    o->done = 0;
    o->block_state = CRC32C_START;
    buffer_clear(&o->sums);
    return code ? fail_run(o, &r, code, "open", error) : TW_OK;
}

static tw_status end_run(spooled *o, run *r, tw_error *error)
{
    extent *e = &r->extent;
    if (o->sums.failed) {
        return fail_memory(error);
    }
    e->crc = block_sums_join(BUFFER_ITEMS(o->sums, uint32_t), e->size);
    int code = io_write(r->fd, o->sums.data, extent_table_bytes(e->size), e->offset + e->size);
    bool is_remote = store_is_remote(o->spool->store);
    code = code || is_remote ? code : io_sync(r->fd);
    if (code != 0) {
        return fail_run(o, r, code, "sync", error);
    }
    if (is_remote) {
        io_close(&r->fd);
        io_close(&r->home->locks_fd);
        TRY(uploads_run_one(&o->arrived, &r->home->segment, error));
    }
    extent_encode(&o->extents, e);
    return o->extents.failed ? fail_memory(error) : TW_OK;
}

static void add_to_sums(spooled *o, const run *r, slice data)
{
    while (data.size > 0) {
        size_t size = MIN(data.size, BLOCK_BYTES - o->done % BLOCK_BYTES);
        o->block_state = crc32c_feed(o->block_state, data.data, size);
        o->done += (uint32_t)size;
        data = slice_from(data, size);
        if (o->done % BLOCK_BYTES == 0 || o->done == r->extent.size) {
            buffer_append(&o->sums, &(uint32_t){~o->block_state}, sizeof(uint32_t));
            o->block_state = CRC32C_START;
        }
    }
}

static run *last_run(const spooled *o)
{
    return o->runs.size ? BUFFER_ITEMS(o->runs, run) + BUFFER_COUNT(o->runs, run) - 1 : NULL;
}

tw_status spooled_write(spooled *o, slice data, tw_error *error)
{
    if (data.size > o->left) {
        return fail(error, TW_INVALID, "there are more bytes than were announced");
    }
    while (data.size > 0) {
        run *r = last_run(o);
        if (!r || o->done == r->extent.size) {
            TRY(begin_run(o, error));
            continue;
        }
        size_t size = MIN(data.size, r->extent.size - o->done);
        uint64_t offset = r->extent.offset + o->done;
        TRY(store_check_room(o->spool->store, size, error));
        int code = io_write(r->fd, data.data, size, offset);
        if (code != 0) {
            return fail_run(o, r, code, "write", error);
        }
        if ((offset + size) / WRITEBACK_BYTES > offset / WRITEBACK_BYTES &&
            !store_is_remote(o->spool->store)) {
            uint64_t from = MAX(r->extent.offset, align_down(offset, WRITEBACK_BYTES));
            io_start_sync(r->fd, from, align_down(offset + size, WRITEBACK_BYTES) - from);
        }
        add_to_sums(o, r, (slice){data.data, size});
        o->left -= size;
        data = slice_from(data, size);
        if (o->done == r->extent.size) {
            TRY(end_run(o, r, error));
        }
    }
    return TW_OK;
}

void spooled_close(spooled *o, bool discard)
{
    for (size_t i = 0; i < BUFFER_COUNT(o->runs, run); i++) {
        run *r = &BUFFER_ITEMS(o->runs, run)[i];
        if (discard && r->fd >= 0) {
            uint64_t size = r->extent.size + extent_table_bytes(r->extent.size);
            io_discard(r->fd, r->extent.offset, align_up(size, DIRECT_ALIGN));
        }
        io_close(&r->fd);
        release(r->home);
    }
    if (discard && o->arrived.size > 0) {
        uploads_withdraw(o->spool->store, buffer_slice(&o->arrived));
    }
    buffer_free(&o->arrived);
    buffer_free(&o->runs);
    buffer_free(&o->extents);
    buffer_free(&o->sums);
}
