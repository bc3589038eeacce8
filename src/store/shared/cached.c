#include "store/shared/cached.h"

#include "base/clock.h"
#include "base/interrupt.h"
#include "base/io.h"
#include "s3/cache/folder.h"
#include "s3/cache/pieces.h"
#include "store/locks.h"
#include "store/segments.h"
#include "store/shared/shared.h"

#include <inttypes.h>
#include <sys/mman.h>
#include <unistd.h>

#define RUN_PIECES 32
#define RUNS_AT_ONCE 16
#define PIECES_AT_ONCE 128

/* After a write has failed, the disk is left alone for this long. */
#define PAUSE_NS (30 * NS_PER_S)

/* Whoever is fetching the same pieces may be paused. Fetching them twice does no harm. */
#define LOCK_WAIT_NS (5 * NS_PER_S)

void cached_pause(const tw_store *store, int64_t until_ns, const char *folder, int code)
{
    shared_of(store)->paused_until_ns = until_ns;
    cache_warn(folder, code);
}

static tw_status fail_paused(const tw_store *store, tw_error *error)
{
    return fail(error, TW_NO_SPACE, "cannot write to the cache in %s", store->folder);
}

static tw_status fail_to_write(const tw_store *store, int code, tw_error *error)
{
    cached_pause(store, monotonic_ns() + PAUSE_NS, store->folder, code);
    return fail_paused(store, error);
}

static int open_placeholder(int *fd)
{
    *fd = memfd_create("tensorwell", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (*fd < 0) {
        return errno;
    }
    fcntl(*fd, F_ADD_SEALS, F_SEAL_GROW);
    return 0;
}

tw_status cached_open(const tw_store *store, uint32_t id, int *fd, tw_error *error)
{
    char path[SEGMENT_PATH_BYTES];
    segment_path(id, path);
    int code = io_open_private(store->folder_fd, path, O_RDONLY | O_CREAT, fd);
    if (code == ENOENT) {
        TRY(shared_attach(store, error));
        io_make_folder(store->folder_fd, SEGMENTS_NAME);
        code = io_open_private(store->folder_fd, path, O_RDONLY | O_CREAT, fd);
    }
    if (cache_disk_is_full(code)) {
        cached_pause(store, monotonic_ns() + PAUSE_NS, store->folder, code);
        code = open_placeholder(fd);
    }
    if (code != 0) {
        return fail_errno(error, code, "cannot open %s/%s", store->folder, path);
    }
    cache_touch(*fd);
    return TW_OK;
}

static void count_bytes(const tw_store *store, uint64_t bytes)
{
    shared *sh = shared_of(store);
    if (atomic_fetch_add(sh->cached_bytes, bytes) + bytes > sh->cache_bytes) {
        cached_trim(store, sh->cache_bytes / 100 * CACHED_TRIM_PERCENT);
    }
}

void cached_adopt(const tw_store *store, int fd, uint64_t size)
{
    pieces_mark(fd, pieces_of(0, size), true);
    count_bytes(store, size + 2 * DIRECT_ALIGN);
}

/* ---- Filling ---- */

/* What one call wants of one segment. */
typedef struct filling {
    uint32_t id;
    int fd; /* for writing. It holds the locks of the pieces that this call fetches */
    char present[PIECES_MAX];
    char wanted[PIECES_MAX];
} filling;

/* Runs of pieces, of any segments, that are fetched side by side. */
typedef struct downloads {
    const tw_store *store;
    size_t pieces_max;
    size_t pieces;
    size_t count;
    prefix_read runs[RUNS_AT_ONCE];
    uint32_t ids[RUNS_AT_ONCE];
    int fds[RUNS_AT_ONCE];
    bool owns_fd[RUNS_AT_ONCE]; /* the last run of a segment closes it */
} downloads;

static void read_map(filling *f, int fd)
{
    memset(f->present, 0, PIECES_MAX);
    io_read(fd, f->present, PIECES_MAX, PIECES_MAP_AT, &(size_t){0});
}

/* The length of the run of pieces to fetch that starts here. */
static size_t run_at(const filling *f, size_t piece)
{
    size_t end = piece;
    while (end < MIN(piece + RUN_PIECES, PIECES_MAX) && f->wanted[end] && !f->present[end]) {
        end++;
    }
    return end - piece;
}

static tw_status note_arrival(const tw_store *store, uint32_t id, const prefix_read *r,
                              tw_error *error)
{
    if (!r->found) {
        return fail(error, TW_CORRUPT,
                    "segment %" PRIu32 " is missing from %s, as after a pause of this reader of "
                    "over %" PRId64 " s",
                    id, store->name, shared_of(store)->grace_period_s);
    }
    shared_of(store)->s3.client->counts.bytes += r->data.size;
    return TW_OK;
}

tw_status cached_read_past(const tw_store *store, uint32_t id, file_span range, buffer *data,
                           tw_error *error)
{
    prefix_read r = {.first = range.offset, .size = range.size, .data = *data};
    segment_path(id, r.name);
    tw_status status = prefix_get(&shared_of(store)->s3, &r, 1, error);
    *data = r.data;
    return status == TW_OK ? note_arrival(store, id, &r, error) : status;
}

static tw_status keep_run(const downloads *d, size_t run, tw_error *error)
{
    const prefix_read *r = &d->runs[run];
    TRY(note_arrival(d->store, d->ids[run], r, error));
    int code = io_write(d->fds[run], r->data.data, r->data.size, r->first);
    if (cache_disk_is_full(code)) {
        cached_trim(d->store, *shared_of(d->store)->cached_bytes / 2);
        code = io_write(d->fds[run], r->data.data, r->data.size, r->first);
    }
    code = code ? code : pieces_mark(d->fds[run], pieces_of(r->first, r->size), true);
    count_bytes(d->store, r->data.size + 2 * DIRECT_ALIGN);
    return code ? fail_to_write(d->store, code, error) : TW_OK;
}

/* Fetches the queued runs unless `status` is a failure, and forgets them. */
static tw_status fetch_runs(downloads *d, tw_status status, tw_error *error)
{
    if (status == TW_OK && d->count > 0) {
        status = prefix_get(&shared_of(d->store)->s3, d->runs, d->count, error);
    }
    for (size_t i = 0; i < d->count; i++) {
        status = status == TW_OK ? keep_run(d, i, error) : status;
        if (d->owns_fd[i]) {
            io_close(&d->fds[i]);
        }
    }
    d->count = d->pieces = 0;
    return status;
}

static tw_status finish_downloads(downloads *d, tw_status status, tw_error *error)
{
    status = fetch_runs(d, status, error);
    for (size_t i = 0; i < RUNS_AT_ONCE; i++) {
        buffer_free(&d->runs[i].data);
    }
    return status;
}

/* Queues what is still missing now that it is locked. The last run takes the descriptor over. */
static tw_status queue_runs(downloads *d, filling *f, tw_error *error)
{
    bool is_queued = false;
    read_map(f, f->fd);
    for (size_t piece = 0, length = 0; piece < PIECES_MAX; piece += MAX(length, 1)) {
        length = run_at(f, piece);
        if (length == 0) {
            continue;
        }
        if (d->count == RUNS_AT_ONCE || d->pieces + length > d->pieces_max) {
            TRY(fetch_runs(d, TW_OK, error));
        }
        prefix_read *r = &d->runs[d->count];
        segment_path(f->id, r->name);
        r->first = piece * PIECE_BYTES;
        r->size = length * PIECE_BYTES;
        d->ids[d->count] = f->id;
        d->fds[d->count] = f->fd;
        d->owns_fd[d->count++] = false;
        d->pieces += length;
        is_queued = true;
    }
    if (is_queued) {
        d->owns_fd[d->count - 1] = true;
        f->fd = -1;
    }
    return TW_OK;
}

/* Without `waits`, it leaves out the pieces that someone else is fetching. */
static tw_status lock_missing(filling *f, bool waits, tw_error *error)
{
    /* In ascending order, so that two who wait for each other cannot both hold something. */
    int64_t deadline_ns = monotonic_ns() + LOCK_WAIT_NS;
    for (size_t piece = 0; piece < PIECES_MAX; piece++) {
        bool taken = false;
        while (f->wanted[piece] && !f->present[piece] &&
               lock_try_exclusive(f->fd, piece, &taken, NULL) == TW_OK && !taken && waits &&
               monotonic_ns() < deadline_ns) {
            TRY(interrupt_pause(NS_PER_MS, error));
        }
        if (!waits && !taken) {
            f->wanted[piece] = 0;
        }
    }
    return TW_OK;
}

static tw_status queue_missing(downloads *d, filling *f, int fd, bool waits, tw_error *error)
{
    if (monotonic_ns() < shared_of(d->store)->paused_until_ns) {
        return fail_paused(d->store, error);
    }
    int code = pieces_reopen(fd, &f->fd);
    tw_status status =
        code ? fail_errno(error, code, "cannot write to the cache in %s", d->store->folder)
             : lock_missing(f, waits, error);
    status = status == TW_OK ? queue_runs(d, f, error) : status;
    io_close(&f->fd);
    return status;
}

/* Returns whether the cache lacks any of the run. */
static bool want(filling *f, piece_run run)
{
    bool lacks = false;
    for (size_t piece = run.first; piece < run.end; piece++) {
        f->wanted[piece] = 1;
        lacks |= !f->present[piece];
    }
    return lacks;
}

tw_status cached_fill(const tw_store *store, uint32_t id, int fd, const file_span *ranges,
                      size_t count, bool ahead, tw_error *error)
{
    if (count == 1 && pieces_are_present(fd, pieces_of(ranges->offset, ranges->size), false)) {
        return TW_OK;
    }
    filling f = {id, -1};
    read_map(&f, fd);
    bool lacks = false;
    size_t end = 0;
    for (const file_span *r = ranges; r < ranges + count; r++) {
        piece_run run = pieces_of(r->offset, r->size);
        end = run.end;
        lacks |= want(&f, run);
    }
    if (!lacks) {
        return TW_OK;
    }
    /* As much again as lies before it without a gap, so a reader in order doubles its requests. */
    for (size_t i = 1; ahead && i < RUN_PIECES && i < end && end + i <= PIECES_MAX &&
                       (f.present[end - 1 - i] || f.wanted[end - 1 - i]);
         i++) {
        f.wanted[end - 1 + i] = 1;
    }
    downloads d = {store, PIECES_AT_ONCE};
    return finish_downloads(&d, queue_missing(&d, &f, fd, true, error), error);
}

static tw_status prefetch_segment(downloads *d, const object_read *reads, size_t count,
                                  tw_error *error)
{
    int fd = -1;
    TRY(cached_open(d->store, reads->object, &fd, error));
    filling f = {reads->object, -1};
    read_map(&f, fd);
    bool lacks = false;
    for (const object_read *r = reads; r < reads + count; r++) {
        lacks |= want(&f, pieces_of(r->offset, r->size));
    }
    tw_status status = lacks ? queue_missing(d, &f, fd, false, error) : TW_OK;
    io_close(&fd);
    return status;
}

tw_status cached_prefetch(const tw_store *store, const object_read *reads, size_t count,
                          uint64_t memory_bytes, tw_error *error)
{
    downloads d = {store, MIN(memory_bytes / PIECE_BYTES, PIECES_AT_ONCE)};
    tw_status status = TW_OK;
    for (size_t first = 0, end = 0; status == TW_OK && first < count; first = end) {
        while (end < count && reads[end].object == reads[first].object) {
            end++;
        }
        status = prefetch_segment(&d, reads + first, end - first, error);
    }
    return finish_downloads(&d, status, error);
}

/* ---- Trimming ---- */

/* A segment that is being written does not count, and a reader that has pinned one may map it. */
static uint64_t evict_segments(int segments_fd, int locks_fd, uint64_t keep_bytes)
{
    buffer files = {0};
    cache_list(segments_fd, &files);
    for (size_t i = 0; i < BUFFER_COUNT(files, cache_file); i++) {
        cache_file *f = &BUFFER_ITEMS(files, cache_file)[i];
        uint32_t id = segment_id_of_name(f->name);
        f->counts = id != 0 && !lock_is_held(locks_fd, LOCK_WRITING(id));
        f->is_mapped = f->counts && lock_is_held(locks_fd, LOCK_PINNED(id));
        f->bytes = MAX(f->disk_bytes, DIRECT_ALIGN);
    }
    uint64_t kept_bytes = cache_evict(segments_fd, &files, keep_bytes);
    buffer_free(&files);
    return kept_bytes;
}

void cached_trim(const tw_store *store, uint64_t bytes)
{
    int locks_fd = -1;
    int segments_fd = -1;
    bool alone = false;
    if (locks_open(store->folder_fd, true, &locks_fd, NULL) == TW_OK &&
        lock_try_exclusive(locks_fd, LOCK_TRIM, &alone, NULL) == TW_OK && alone) {
        /* What others add meanwhile stays counted. A missing folder holds nothing. */
        uint64_t counted = *shared_of(store)->cached_bytes;
        io_open(store->folder_fd, SEGMENTS_NAME, O_PATH | O_DIRECTORY, &segments_fd);
        *shared_of(store)->cached_bytes += evict_segments(segments_fd, locks_fd, bytes) - counted;
    }
    io_close(&segments_fd);
    io_close(&locks_fd);
}
