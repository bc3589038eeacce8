#include "store/shared/cached.h"

#include "base/clock.h"
#include "base/interrupt.h"
#include "base/io.h"
#include "base/text.h"
#include "base/warning.h"
#include "store/locks.h"
#include "store/segments.h"
#include "store/shared/shared.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define PIECE_BYTES CACHED_PIECE_BYTES
#define MAP_AT GIB
#define PIECES (MAP_AT / PIECE_BYTES)
#define RUN_PIECES 32
#define RUNS_AT_ONCE 4

#define TOUCH_EVERY_S 10

/* After a write has failed, the disk is left alone for this long. */
#define PAUSE_NS (30 * NS_PER_S)

/* Whoever is fetching the same pieces may be paused. Fetching them twice does no harm. */
#define LOCK_WAIT_NS (5 * NS_PER_S)

tw_status cached_choose_limit(uint64_t *bytes, tw_error *error)
{
    const char *text = text_variable("TENSORWELL_CACHE_SIZE");
    if (*bytes == 0 && text && !text_size(text, bytes)) {
        return fail(error, TW_INVALID,
                    "TENSORWELL_CACHE_SIZE is \"%s\"; expected a size like 200GiB", text);
    }
    return TW_OK;
}

void cached_pause(const tw_store *store, int64_t until_ns, const char *folder, int code)
{
    static atomic_bool warned;
    shared_of(store)->paused_until_ns = until_ns;
    if (!atomic_exchange(&warned, true)) {
        warning_print(
            "cannot write to the cache in %s: %s; what it lacks is downloaded for every read. "
            "Free some space, or set TENSORWELL_CACHE_DIR to another disk",
            folder, strerrordesc_np(code));
    }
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
    if (code == ENOSPC || code == EDQUOT) {
        cached_pause(store, monotonic_ns() + PAUSE_NS, store->folder, code);
        code = open_placeholder(fd);
    }
    if (code != 0) {
        return fail_errno(error, code, "cannot open %s/%s", store->folder, path);
    }
    cached_touch(*fd);
    return TW_OK;
}

bool cached_touch(int fd)
{
    struct stat info = {0};
    if (io_stat(fd, &info) == 0 && info.st_mtime + TOUCH_EVERY_S < time(NULL)) {
        futimens(fd, NULL);
    }
    return info.st_nlink > 0;
}

static size_t first_piece(file_span range)
{
    return MIN(range.offset / PIECE_BYTES, PIECES);
}

static size_t end_piece(file_span range)
{
    return range.size ? MIN(divide_up(range.offset + range.size, PIECE_BYTES), PIECES)
                      : first_piece(range);
}

bool cached_has(int fd, file_span range, bool no_wait)
{
    char map[PIECES];
    size_t count = end_piece(range) - first_piece(range);
    return (no_wait ? io_read_cached : io_read_all)(fd, map, count, MAP_AT + first_piece(range)) ==
               0 &&
           !memchr(map, 0, count);
}

static int mark(int fd, file_span range, char present)
{
    char map[PIECES];
    size_t count = end_piece(range) - first_piece(range);
    memset(map, present, count);
    return io_write(fd, map, count, MAP_AT + first_piece(range));
}

/* The same file, even if it has no name any more, with locks of its own. */
static int reopen(int fd, int *writable)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    return io_open(AT_FDCWD, path, O_RDWR, writable);
}

void cached_forget(int fd, file_span range)
{
    int writable = -1;
    if (reopen(fd, &writable) == 0) {
        mark(writable, range, 0);
    }
    io_close(&writable);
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
    mark(fd, (file_span){0, size}, 1);
    count_bytes(store, size + 2 * DIRECT_ALIGN);
}

/* ---- Filling ---- */

typedef struct filling {
    const tw_store *store;
    uint32_t id;
    int fd;
    char present[PIECES];
    char wanted[PIECES];
    prefix_read runs[RUNS_AT_ONCE];
    size_t run_count;
} filling;

static void read_map(filling *f, int fd)
{
    memset(f->present, 0, PIECES);
    io_read(fd, f->present, PIECES, MAP_AT, &(size_t){0});
}

/* The length of the run of pieces to fetch that starts here. */
static size_t run_at(const filling *f, size_t piece)
{
    size_t end = piece;
    while (end < MIN(piece + RUN_PIECES, PIECES) && f->wanted[end] && !f->present[end]) {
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
    if (code == ENOSPC || code == EDQUOT) {
        cached_trim(f->store, *shared_of(f->store)->cached_bytes / 2);
        code = io_write(f->fd, r->data.data, r->data.size, r->first);
    }
    code = code ? code : mark(f->fd, (file_span){r->first, r->size}, 1);
    count_bytes(f->store, r->data.size + 2 * DIRECT_ALIGN);
    return code ? fail_to_write(f->store, code, error) : TW_OK;
}

static tw_status fetch_runs(filling *f, tw_error *error)
{
    size_t count = f->run_count;
    f->run_count = 0;
    TRY(count > 0 ? prefix_get(&shared_of(f->store)->s3, f->runs, count, error) : TW_OK);
    for (size_t i = 0; i < count; i++) {
        TRY(keep_run(f, &f->runs[i], error));
    }
    return TW_OK;
}

static tw_status fetch_missing(filling *f, tw_error *error)
{
    /* In ascending order, so that two who wait for each other cannot both hold something. */
    int64_t deadline_ns = monotonic_ns() + LOCK_WAIT_NS;
    for (size_t piece = 0; piece < PIECES; piece++) {
        bool taken = false;
        while (f->wanted[piece] && !f->present[piece] &&
               lock_try_exclusive(f->fd, piece, &taken, NULL) == TW_OK && !taken &&
               monotonic_ns() < deadline_ns) {
            TRY(interrupt_pause(NS_PER_MS, error));
        }
    }
    read_map(f, f->fd);
    for (size_t piece = 0, length = 0; piece < PIECES; piece += MAX(length, 1)) {
        length = run_at(f, piece);
        if (length > 0) {
            prefix_read *r = &f->runs[f->run_count++];
            segment_path(f->id, r->name);
            r->first = piece * PIECE_BYTES;
            r->size = length * PIECE_BYTES;
        }
        TRY(f->run_count == RUNS_AT_ONCE ? fetch_runs(f, error) : TW_OK);
    }
    return fetch_runs(f, error);
}

tw_status cached_fill(const tw_store *store, uint32_t id, int fd, const file_span *ranges,
                      size_t count, bool ahead, tw_error *error)
{
    if (count == 1 && cached_has(fd, *ranges, false)) {
        return TW_OK;
    }
    filling f = {store, id, -1};
    read_map(&f, fd);
    bool lacks = false;
    size_t end = 0;
    for (const file_span *r = ranges; r < ranges + count; r++) {
        end = end_piece(*r);
        for (size_t piece = first_piece(*r); piece < end; piece++) {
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
    for (size_t i = 1; ahead && i < RUN_PIECES && i < end && end + i <= PIECES &&
                       (f.present[end - 1 - i] || f.wanted[end - 1 - i]);
         i++) {
        f.wanted[end - 1 + i] = 1;
    }
    int code = reopen(fd, &f.fd);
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

typedef struct tenant {
    uint32_t id;
    bool pinned;
    int64_t used_ns;
    uint64_t bytes;
} tenant;

/* A reader that has pinned a file may also have mapped it, and then removing it frees nothing. */
static int compare_tenants(const void *a, const void *b)
{
    const tenant *left = a;
    const tenant *right = b;
    return left->pinned != right->pinned
               ? left->pinned - right->pinned
               : (left->used_ns > right->used_ns) - (left->used_ns < right->used_ns);
}

static uint64_t find_tenants(const tw_store *store, int locks_fd, buffer *tenants)
{
    buffer ids = {0};
    uint64_t total = 0;
    store_segment_files(store, &ids, NULL);
    for (size_t i = 0; i < BUFFER_COUNT(ids, uint32_t); i++) {
        uint32_t id = BUFFER_ITEMS(ids, uint32_t)[i];
        char path[SEGMENT_PATH_BYTES];
        struct stat info;
        segment_path(id, path);
        if (fstatat(store->folder_fd, path, &info, 0) == 0 &&
            !lock_is_held(locks_fd, LOCK_WRITING(id))) {
            tenant t = {id, lock_is_held(locks_fd, LOCK_PINNED(id)), timespec_ns(info.st_mtim),
                        MAX((uint64_t)info.st_blocks * 512, DIRECT_ALIGN)};
            buffer_append(tenants, &t, sizeof t);
            total += t.bytes;
        }
    }
    buffer_free(&ids);
    return total;
}

void cached_trim(const tw_store *store, uint64_t bytes)
{
    int locks_fd = -1;
    bool alone = false;
    if (locks_open(store->folder_fd, true, &locks_fd, NULL) != TW_OK ||
        lock_try_exclusive(locks_fd, LOCK_TRIM, &alone, NULL) != TW_OK || !alone) {
        io_close(&locks_fd);
        return;
    }
    uint64_t counted = *shared_of(store)->cached_bytes;
    buffer tenants = {0};
    uint64_t total = find_tenants(store, locks_fd, &tenants);
    size_t count = BUFFER_COUNT(tenants, tenant);
    if (count > 0) {
        qsort(tenants.data, count, sizeof(tenant), compare_tenants);
    }
    for (size_t i = 0; i < count && total > bytes; i++) {
        char path[SEGMENT_PATH_BYTES];
        segment_path(BUFFER_ITEMS(tenants, tenant)[i].id, path);
        io_unlink(store->folder_fd, path);
        total -= BUFFER_ITEMS(tenants, tenant)[i].bytes;
    }
    /* What others have added meanwhile stays counted. */
    *shared_of(store)->cached_bytes += total - counted;
    buffer_free(&tenants);
    io_close(&locks_fd);
}
