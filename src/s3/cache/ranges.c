#include "s3/cache/ranges.h"

#include "base/crc32c.h"
#include "base/io.h"
#include "base/text.h"
#include "s3/cache/folder.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

#define SUBFOLDER "objects"
#define MAGIC "TWCACHE"
#define VERSION 1
#define NAME_DIGITS 64
#define HEADER_BYTES 4096
#define ROOM_MIN_BYTES (64 * KIB)
#define PROBES_MAX 64

typedef struct header {
    char magic[8];
    uint64_t version;
    uint64_t slots;
    _Atomic uint64_t end; /* of the data that has been given a place */
} header;

typedef struct entry {
    _Atomic uint32_t tag; /* 0 while it is free */
    _Atomic uint32_t crc;
    _Atomic uint64_t place; /* 0 until it has one */
} entry;

struct range_cache {
    int fd;
    header *header;
    entry *table;
    uint64_t slots;
    uint64_t size; /* of the file, which is its share of the limit */
    atomic_bool broken;
    char folder[PATH_MAX];
};

static uint64_t data_start(uint64_t slots)
{
    return align_up(HEADER_BYTES + slots * sizeof(entry), HEADER_BYTES);
}

/* ---- Sharing the folder, with its lock held ---- */

/* Evicts idle datasets until `wanted` bytes fit the limit, and returns how many of them do. A
 * dataset counts with its file's size, which is the share that it may still fill. */
static uint64_t make_room(int folder_fd, const char *own, uint64_t limit, uint64_t wanted)
{
    buffer files = {0};
    cache_list(folder_fd, &files);
    uint64_t taken = 0;
    for (size_t i = 0; i < BUFFER_COUNT(files, cache_file); i++) {
        cache_file *f = &BUFFER_ITEMS(files, cache_file)[i];
        if (hex_decode(slice_of(f->name), (char[NAME_DIGITS / 2]){0}, NAME_DIGITS / 2)) {
            taken += f->disk_bytes;
            f->counts = strcmp(f->name, own) != 0;
            f->bytes = f->size;
        }
    }
    limit = limit ? limit : cache_default_limit(folder_fd, taken);
    uint64_t others = cache_evict(folder_fd, &files, limit - MIN(wanted, limit));
    bool failed = files.failed;
    buffer_free(&files);
    return failed ? 0 : MIN(wanted, limit - MIN(others, limit));
}

static int create(range_cache *c, uint64_t slots)
{
    header fresh = {MAGIC, VERSION, slots, data_start(slots)};
    c->slots = slots;
    /* A page of the table that found no space on the disk would raise SIGBUS. */
    int code = ftruncate(c->fd, 0) ? errno : posix_fallocate(c->fd, 0, (off_t)data_start(slots));
    return code ? code : io_write(c->fd, &fresh, sizeof fresh, 0);
}

/* Leaves `c->size` 0 if the file cannot be used. */
static int set_up_file(range_cache *c, uint64_t room, uint64_t slots)
{
    struct stat info;
    header found = {0};
    int code = io_stat(c->fd, &info);
    uint64_t size = code ? 0 : (uint64_t)info.st_size;
    bool sound = io_read_all(c->fd, &found, sizeof found, 0) == 0 &&
                 memcmp(found.magic, MAGIC, sizeof found.magic) == 0 && found.version == VERSION &&
                 found.slots > 0 && found.slots < size / sizeof(entry) &&
                 data_start(found.slots) <= size;
    c->slots = found.slots;
    bool alone = flock(c->fd, LOCK_EX | LOCK_NB) == 0;
    if (alone && (!sound || data_start(found.slots) >= room)) {
        sound = room >= ROOM_MIN_BYTES;
        code = sound ? create(c, MIN(slots, room / 4 / sizeof(entry))) : 0;
        room = sound ? room : 0;
    }
    size = alone ? room : MAX(size, sound ? room : 0);
    if (code == 0 &&
        (ftruncate(c->fd, (off_t)size) || futimens(c->fd, NULL) || flock(c->fd, LOCK_SH))) {
        code = errno;
    }
    c->size = sound && code == 0 ? size : 0;
    return code;
}

static int open_in(range_cache *c, int folder_fd, const range_cache_request *request)
{
    char name[NAME_DIGITS + 1] = "";
    hex_encode(request->identity.bytes, NAME_DIGITS / 2, name);
    if (TEMP_FAILURE_RETRY(flock(folder_fd, LOCK_EX)) != 0) {
        return errno;
    }
    uint64_t slots = 2 * request->entries + PROBES_MAX;
    /* Two ranks that put the same sample in the same instant each take a place. */
    uint64_t wanted = data_start(slots) + request->bytes + request->bytes / 32 + ROOM_MIN_BYTES;
    uint64_t room = make_room(folder_fd, name, request->limit_bytes, wanted);
    c->fd = openat(folder_fd, name, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
    int code = c->fd < 0 ? errno : set_up_file(c, room, slots);
    /* Closing would not do it, if another thread has forked meanwhile. */
    flock(folder_fd, LOCK_UN);
    if (code != 0 || c->size == 0) {
        return code;
    }
    void *mapping = mmap(NULL, data_start(c->slots), PROT_READ | PROT_WRITE, MAP_SHARED, c->fd, 0);
    if (mapping == MAP_FAILED) {
        return errno;
    }
    c->header = mapping;
    c->table = (entry *)(void *)((char *)mapping + HEADER_BYTES);
    return 0;
}

tw_status range_cache_open(const range_cache_request *request, range_cache **opened,
                           tw_error *error)
{
    *opened = NULL;
    range_cache *c = calloc(1, sizeof *c);
    if (!c) {
        return fail_memory(error);
    }
    c->fd = -1;
    snprintf(c->folder, sizeof c->folder, "%s", request->folder);
    char path[PATH_MAX];
    int code = snprintf(path, sizeof path, "%s/" SUBFOLDER, request->folder) >= PATH_MAX
                   ? ENAMETOOLONG
                   : io_make_folders(path);
    int folder_fd = -1;
    code = code ? code : io_open(AT_FDCWD, path, O_RDONLY | O_DIRECTORY, &folder_fd);
    code = code ? code : open_in(c, folder_fd, request);
    io_close(&folder_fd);
    if (code == 0 && c->header) {
        *opened = c;
        return TW_OK;
    }
    range_cache_close(c);
    bool full = code == 0 || cache_disk_is_full(code);
    return full ? TW_OK : fail_errno(error, code, "cannot keep a cache in %s", request->folder);
}

void range_cache_close(range_cache *c)
{
    if (c) {
        io_unmap(c->header, data_start(c->slots));
        io_close(&c->fd);
        free(c);
    }
}

/* ---- Entries ---- */

static entry *find(const range_cache *c, const object_read *r, bool claim)
{
    uint64_t hash = mix64(mix64((uint64_t)r->object << 32 | r->size) + r->offset);
    uint32_t tag = (uint32_t)mix64(hash) | 1;
    for (uint64_t i = 0; i < PROBES_MAX; i++) {
        entry *e = &c->table[(hash % c->slots + i) % c->slots];
        uint32_t seen = e->tag;
        if (seen == 0 && (!claim || atomic_compare_exchange_strong(&e->tag, &seen, tag))) {
            return claim ? e : NULL;
        }
        if (seen == tag) {
            return e;
        }
    }
    return NULL;
}

/* It covers what was read too, so that another read's entry is a miss. */
static uint32_t sum_of(const object_read *r)
{
    const uint64_t identity[] = {r->object, r->offset, r->size};
    return ~crc32c_feed(crc32c_feed(CRC32C_START, identity, sizeof identity), r->to, r->size);
}

static bool is_within(const range_cache *c, uint64_t place, uint32_t size)
{
    return place >= data_start(c->slots) && place <= c->size && size <= c->size - place;
}

size_t range_cache_serve(range_cache *c, range_reader *r, object_read *reads, size_t count)
{
    buffer_clear(&r->requests);
    buffer_clear(&r->sums);
    io_request *requests = buffer_extend(&r->requests, count * sizeof *requests);
    uint32_t *sums = buffer_extend(&r->sums, count * sizeof *sums);
    if (!requests || !sums) {
        return count;
    }
    size_t found = 0;
    for (const object_read *wanted = reads; wanted < reads + count; wanted++) {
        const entry *e = find(c, wanted, false);
        uint64_t place = e ? e->place : 0;
        if (e && is_within(c, place, wanted->size)) {
            sums[found] = e->crc;
            requests[found++] =
                (io_request){c->fd, 0, wanted->size, wanted->size, place, wanted->to};
        }
    }
    if (found > 1 && !r->queue_tried) {
        r->queue = io_queue_open();
        r->queue_tried = true;
    }
    io_queue_read(r->queue, requests, found);
    size_t missed = 0;
    for (size_t i = 0, next = 0; i < count; i++) {
        bool hit = false;
        if (next < found && requests[next].data == reads[i].to) {
            hit = requests[next].code == 0 && sums[next] == sum_of(&reads[i]);
            next++;
        }
        if (!hit) {
            reads[missed++] = reads[i];
        }
    }
    return missed;
}

void range_reader_close(range_reader *r)
{
    io_queue_close(r->queue);
    buffer_free(&r->requests);
    buffer_free(&r->sums);
}

/* 0 if there is no room. */
static uint64_t take_place(range_cache *c, uint32_t size)
{
    for (uint64_t end = c->header->end; is_within(c, end, size);) {
        if (atomic_compare_exchange_weak(&c->header->end, &end, end + size)) {
            return end;
        }
    }
    return 0;
}

int range_cache_put(range_cache *c, const object_read *reads, size_t count)
{
    for (const object_read *r = reads; r < reads + count && !c->broken; r++) {
        entry *e = find(c, r, is_within(c, c->header->end, r->size));
        uint64_t place = e ? e->place : 0;
        if (!e || (!is_within(c, place, r->size) && !(place = take_place(c, r->size)))) {
            continue;
        }
        /* At once, so that another process with the same bytes writes them here too. */
        e->place = place;
        int code = io_write(c->fd, r->to, r->size, place);
        if (code != 0) {
            cache_warn(c->folder, code);
            return atomic_exchange(&c->broken, true) ? 0 : code;
        }
        e->crc = sum_of(r);
    }
    return 0;
}
