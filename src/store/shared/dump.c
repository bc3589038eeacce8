#include "store/shared/dump.h"

#include "base/clock.h"
#include "base/crc32c.h"
#include "base/interrupt.h"
#include "base/io.h"
#include "store/locks.h"
#include "store/read/list.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* Either takes a new node about a second to replay. */
#define DUE_ENTRIES 1000
#define DUE_BYTES (16 * MIB)

/* A large catalog waits for the log to reach this share of its size, so that dumps cost a
 * bounded multiple of the log. An entry's request counts as so many bytes. */
#define DUE_DIVISOR 4
#define ENTRY_COST_BYTES (DUE_BYTES / DUE_ENTRIES)

#define RANGE_BYTES (8 * MIB)
#define RANGES_AT_ONCE 8

static void name_dump(int64_t position, uint32_t crc, char name[PREFIX_NAME_BYTES])
{
    snprintf(name, PREFIX_NAME_BYTES, DUMP_FOLDER "%020" PRId64 "-%08" PRIx32, position, crc);
}

int64_t dump_position(const char *name)
{
    char *end = NULL;
    char expected[PREFIX_NAME_BYTES];
    int64_t position = strtoll(name + strlen(DUMP_FOLDER), &end, 10);
    name_dump(position, *end ? (uint32_t)strtoul(end + 1, NULL, 16) : 0, expected);
    return strcmp(name, expected) == 0 ? position : 0;
}

/* The folder that holds a dump on its way to or from S3. A lock gives it to one thread, which first
 * clears what a killed process has left there. */
typedef struct staging {
    int locks_fd;
    char folder[PATH_MAX + 16];
    char file[PATH_MAX + 32];
} staging;

static void clear_staging(const staging *s)
{
    char journal[sizeof s->file + 16];
    snprintf(journal, sizeof journal, "%s-journal", s->file);
    unlink(journal);
    unlink(s->file);
}

/* The holder may be waiting out an outage. */
static tw_status wait_for_turn(int locks_fd, uint64_t byte, tw_error *error)
{
    for (bool taken = false;;) {
        TRY(lock_try_exclusive(locks_fd, byte, &taken, error));
        if (taken) {
            return TW_OK;
        }
        TRY(interrupt_pause(10 * NS_PER_MS, error));
    }
}

static tw_status enter_staging(const tw_store *store, staging *s, bool making, tw_error *error)
{
    snprintf(s->folder, sizeof s->folder, "%s/%s", store->folder, making ? "outgoing" : "incoming");
    snprintf(s->file, sizeof s->file, "%s/" CATALOG_NAME, s->folder);
    TRY(locks_open(store->folder_fd, true, &s->locks_fd, error));
    tw_status status = wait_for_turn(s->locks_fd, making ? LOCK_DUMP : LOCK_RESTORE, error);
    if (status == TW_OK) {
        clear_staging(s);
        mkdir(s->folder, S_IRWXU);
    } else {
        io_close(&s->locks_fd);
    }
    return status;
}

static void leave_staging(staging *s)
{
    clear_staging(s);
    io_close(&s->locks_fd);
}

/* ---- Making one ---- */

typedef struct dump_claim {
    const tw_store *store;
    int64_t position;
    int64_t bytes;
    bool due;
} dump_claim;

static tw_status check_if_due(dump_claim *wanted, catalog *c, tw_error *error)
{
    int64_t last_position = 0;
    int64_t last_bytes = 0;
    struct stat info = {0};
    TRY(catalog_fact(c, FACT_POSITION, &wanted->position, NULL, error));
    TRY(catalog_fact(c, FACT_LOG_BYTES, &wanted->bytes, NULL, error));
    TRY(catalog_fact(c, FACT_DUMP_AT, &last_position, NULL, error));
    TRY(catalog_fact(c, FACT_DUMP_BYTES, &last_bytes, NULL, error));
    fstatat(wanted->store->folder_fd, CATALOG_NAME, &info, 0);
    uint64_t cost = (uint64_t)(wanted->bytes - last_bytes) +
                    (uint64_t)(wanted->position - last_position) * ENTRY_COST_BYTES;
    wanted->due = cost >= MAX(DUE_BYTES, (uint64_t)info.st_size / DUE_DIVISOR);
    return TW_OK;
}

static tw_status claim_dump(void *context, catalog *c, tw_error *error)
{
    dump_claim *wanted = context;
    TRY(check_if_due(wanted, c, error));
    if (!wanted->due) {
        return TW_OK;
    }
    TRY(catalog_set_fact(c, FACT_DUMP_AT, wanted->position, (slice){0}, error));
    return catalog_set_fact(c, FACT_DUMP_BYTES, wanted->bytes, (slice){0}, error);
}

static tw_status upload_copy(tw_store *store, const staging *s, tw_error *error)
{
    catalog *c = NULL;
    int64_t position = 0;
    tw_status status = catalog_open(s->folder, false, &c, error);
    status = status == TW_OK ? catalog_fact(c, FACT_POSITION, &position, NULL, error) : status;
    catalog_close(c);
    TRY(status);
    int fd = -1;
    struct stat info = {0};
    void *bytes = NULL;
    int code = io_open(AT_FDCWD, s->file, O_RDONLY, &fd);
    code = code ? code : io_stat(fd, &info);
    size_t size = (size_t)info.st_size;
    code = code ? code : io_map(fd, 0, size, &bytes);
    io_close(&fd);
    if (code != 0) {
        return fail_errno(error, code, "cannot read %s", s->file);
    }
    char name[PREFIX_NAME_BYTES];
    name_dump(position, crc32c(bytes, size), name);
    status =
        position > 0 ? prefix_put(&shared_of(store)->s3, name, (slice){bytes, size}, error) : TW_OK;
    io_unmap(bytes, size);
    return status;
}

static tw_status pass_page(void *context, page *p, tw_error *error)
{
    return task_check(context, error);
}

tw_status dump_if_due(tw_store *store, task *t, tw_error *error)
{
    dump_claim wanted = {store};
    catalog *c = NULL;
    TRY(store_begin(store, false, &c, error));
    TRY(store_end(store, c, check_if_due(&wanted, c, error), error));
    if (wanted.due) {
        TRY(store_change(store, claim_dump, &wanted, error));
    }
    if (!wanted.due) {
        return TW_OK;
    }
    /* Damage to this node's copy must not reach the others. */
    TRY(list_all_pages(store, pass_page, t, error));
    staging s;
    TRY(enter_staging(store, &s, true, error));
    c = NULL;
    tw_status status = store_connect(store, &c, error);
    status = status == TW_OK ? catalog_copy_to(c, s.folder, error) : status;
    catalog_close(c);
    status = status == TW_OK ? upload_copy(store, &s, error) : status;
    leave_staging(&s);
    return status;
}

/* ---- Restoring one ---- */

static tw_status download(s3_prefix *b, const prefix_object *o, int fd, bool *sound,
                          tw_error *error)
{
    prefix_read ranges[RANGES_AT_ONCE] = {0};
    uint32_t state = CRC32C_START;
    tw_status status = TW_OK;
    for (uint64_t at = 0; status == TW_OK && at < o->size;) {
        size_t count = 0;
        for (; count < RANGES_AT_ONCE && at < o->size; count++, at += RANGE_BYTES) {
            memcpy(ranges[count].name, o->name, sizeof o->name);
            ranges[count].first = at;
            ranges[count].size = MIN(RANGE_BYTES, o->size - at);
        }
        status = prefix_get(b, ranges, count, error);
        for (const prefix_read *r = ranges; status == TW_OK && r < ranges + count; r++) {
            state = crc32c_feed(state, r->data.data, r->data.size);
            int code = io_write(fd, r->data.data, r->data.size, r->first);
            status =
                code ? fail_errno(error, code, "cannot write a catalog dump to the cache") : TW_OK;
        }
    }
    for (size_t i = 0; i < RANGES_AT_ONCE; i++) {
        buffer_free(&ranges[i].data);
    }
    char name[PREFIX_NAME_BYTES];
    name_dump(dump_position(o->name), ~state, name);
    *sound = strcmp(name, o->name) == 0;
    return status;
}

/* Sets `*done` unless the dump is damaged or gone. */
static tw_status install(tw_store *store, const staging *s, const prefix_object *o, bool *done,
                         tw_error *error)
{
    catalog *connections[3] = {NULL};
    int64_t position = 0;
    int fd = -1;
    tw_status status = store_connect(store, &connections[0], error);
    status = status ? status : store_connect(store, &connections[1], error);
    status = status ? status : catalog_fact(connections[1], FACT_POSITION, &position, NULL, error);
    *done = position >= dump_position(o->name); /* another process has been quicker */
    if (status == TW_OK && !*done) {
        int code = io_open(AT_FDCWD, s->file, O_WRONLY | O_CREAT | O_TRUNC, &fd);
        status = code ? fail_errno(error, code, "cannot create %s", s->file)
                      : download(&shared_of(store)->s3, o, fd, done, error);
        io_close(&fd);
        if (status == TW_OK && *done) {
            status = catalog_open(s->folder, false, &connections[2], error);
        }
    }
    if (connections[2]) {
        status = catalog_advance_to(connections[0], connections[1], connections[2], error);
    }
    for (size_t i = 0; i < COUNT_OF(connections); i++) {
        catalog_close(connections[i]);
    }
    return status;
}

tw_status dump_restore(tw_store *store, int64_t position, tw_error *error)
{
    staging s;
    TRY(enter_staging(store, &s, false, error));
    buffer found = {0};
    bool done = false;
    tw_status status = prefix_list(&shared_of(store)->s3, DUMP_FOLDER, 0, &found, error);
    for (size_t i = BUFFER_COUNT(found, prefix_object); status == TW_OK && !done && i-- > 0;) {
        const prefix_object *o = &BUFFER_ITEMS(found, prefix_object)[i];
        status = dump_position(o->name) > position ? install(store, &s, o, &done, error) : TW_OK;
    }
    buffer_free(&found);
    leave_staging(&s);
    if (status == TW_OK && !done) {
        return fail(
            error, TW_IO,
            "%s: the log does not go on from entry %" PRId64
            ", and no sound catalog dump lies past that; something else has deleted or changed "
            "objects there",
            store->name, position);
    }
    return status;
}
