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
#define RUNS_AT_ONCE 4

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

typedef struct filling {
    const tw_store *store;
    uint32_t id;
    int fd;
    char present[PIECES_MAX];
    char wanted[PIECES_MAX];
    prefix_read runs[RUNS_AT_ONCE];
    size_t run_count;
} filling;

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

static tw_status keep_run(const filling *f, const prefix_read *r, tw_error *error)
{
    TRY(note_arrival(f->store, f->id, r, error));
    int code = io_write(f->fd, r->data.data, r->data.size, r->first);
    if (cache_disk_is_full(code)) {
        cached_trim(f->store, *shared_of(f->store)->cached_bytes / 2);
        code = io_write(f->fd, r->data.data, r->data.size, r->first);
    }
    code = code ? code : pieces_mark(f->fd, pieces_of(r->first, r->size), true);
    count_bytes(f->store, r->data.size + 2 * DIRECT_ALIGN);
    return code ? fail_to_write(f->store, code, error) : TW_OK;
}

static tw_status fetch_runs(filling *f, tw_error *error)
{
    size_t count = f->run_count;
    f->run_count = 0;
    if (count > 0) {
        TRY(prefix_get(&shared_of(f->store)->s3, f->runs, count, error));
    }
    for (size_t i = 0; i < count; i++) {
        TRY(keep_run(f, &f->runs[i], error));
    }
    return TW_OK;
}

static tw_status fetch_missing(filling *f, tw_error *error)
{
    /* In ascending order, so that two who wait for each other cannot both hold something. */
    int64_t deadline_ns = monotonic_ns() + LOCK_WAIT_NS;
    for (size_t piece = 0; piece < PIECES_MAX; piece++) {
        bool taken = false;
        while (f->wanted[piece] && !f->present[piece] &&
               lock_try_exclusive(f->fd, piece, &taken, NULL) == TW_OK && !taken &&
               monotonic_ns() < deadline_ns) {
            TRY(interrupt_pause(NS_PER_MS, error));
        }
    }
    read_map(f, f->fd);
    for (size_t piece = 0, length = 0; piece < PIECES_MAX; piece += MAX(length, 1)) {
        length = run_at(f, piece);
        if (length > 0) {
            prefix_read *r = &f->runs[f->run_count++];
            segment_path(f->id, r->name);
            r->first = piece * PIECE_BYTES;
            r->size = length * PIECE_BYTES;
        }
        if (f->run_count == RUNS_AT_ONCE) {
            TRY(fetch_runs(f, error));
        }
    }
    return fetch_runs(f, error);
}

tw_status cached_fill(const tw_store *store, uint32_t id, int fd, const file_span *ranges,
                      size_t count, bool ahead, tw_error *error)
{
    if (count == 1 && pieces_are_present(fd, pieces_of(ranges->offset, ranges->size), false)) {
        return TW_OK;
    }
    filling f = {store, id, -1};
    read_map(&f, fd);
    bool lacks = false;
    size_t end = 0;
    for (const file_span *r = ranges; r < ranges + count; r++) {
        piece_run run = pieces_of(r->offset, r->size);
        end = run.end;
        for (size_t piece = run.first; piece < end; piece++) {
            f.wanted[piece] = 1;
            lacks |= !f.present[piece];
        }
    }
    if (!lacks) {
        return TW_OK;
    }
    if (monotonic_ns() < shared_of(store)->paused_until_ns) {
        return fail_paused(store, error);
    }
    /* As much again as lies before it without a gap, so a reader in order doubles its requests. */
    for (size_t i = 1; ahead && i < RUN_PIECES && i < end && end + i <= PIECES_MAX &&
                       (f.present[end - 1 - i] || f.wanted[end - 1 - i]);
         i++) {
        f.wanted[end - 1 + i] = 1;
    }
    int code = pieces_reopen(fd, &f.fd);
    tw_status status =
        code ? fail_errno(error, code, "cannot write to the cache in %s", store->folder)
             : fetch_missing(&f, error);
    io_close(&f.fd);
    for (size_t i = 0; i < RUNS_AT_ONCE; i++) {
        buffer_free(&f.runs[i].data);
    }
    return status;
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
