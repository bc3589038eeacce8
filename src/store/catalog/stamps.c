#include "store/catalog/stamps.h"

#include "base/clock.h"
#include "base/crc32c.h"
#include "store/catalog/sql.h"
#include "store/format/object.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/random.h>

#define STAMPS_PREFIX "stamp/"
#define STAMP_KEY_BYTES 32

/* No bucket or area has such an id, so PostgreSQL keeps stamps among its tallies. */
#define FIRST_NUMBER (INT64_C(1) << 62)

static int64_t number_of(int64_t bucket, stamp_kind kind, unsigned slot)
{
    return FIRST_NUMBER + (area_id(bucket, AREA_CURRENT) * STAMP_KINDS + kind) * STAMP_SLOTS + slot;
}

static unsigned slot_of(slice key)
{
    const char *slash = key.size > 0 ? memchr(key.data, '/', key.size) : NULL;
    return slash ? crc32c(key.data, (size_t)(slash - key.data)) % STAMP_SLOTS : 0;
}

static slice key_of(char key[STAMP_KEY_BYTES], int64_t number)
{
    snprintf(key, STAMP_KEY_BYTES, STAMPS_PREFIX "%016" PRIx64, (uint64_t)number);
    return slice_of(key);
}

bool stamps_is_key(slice system_key)
{
    return slice_starts_with(system_key, slice_of(STAMPS_PREFIX));
}

stamp_notes *stamps_notes(catalog *c)
{
    return &c->stamps;
}

/* The id stays 0 if there is no such bucket. */
static tw_status find_system(catalog *c, tw_error *error)
{
    int64_t found[2] = {c->stamps.system ? c->stamps.system : c->latest[1].id};
    if (found[0] == 0) {
        TRY(sql_run(c, FIND_BUCKET, (arguments){0, {SLICE(SYSTEM_BUCKET)}}, sql_read_numbers, found,
                    error));
    }
    c->stamps.system = found[0];
    return TW_OK;
}

/* ---- Changing ---- */

static tw_status renew(catalog *c, int64_t number, tw_error *error)
{
    TRY(sql_run(c, TOUCH, (arguments){.number = number}, NULL, NULL, error));
    if (!c->db) {
        return TW_OK;
    }
    if (c->stamps.system == 0) {
        arguments system = {clock_ns(CLOCK_REALTIME), {SLICE(SYSTEM_BUCKET)}};
        TRY(sql_change(c, ADD_BUCKET, system, error));
        TRY(find_system(c, error));
    }
    object_facts facts = {0};
    if (getrandom(&facts.origin, sizeof facts.origin, 0) != sizeof facts.origin) {
        return fail(error, TW_IO, "the kernel gives no random bytes");
    }
    char text[STAMP_KEY_BYTES];
    slice key = key_of(text, number);
    buffer record = {0};
    object_encode(&record, key, extents_none(), &facts);
    arguments row = {c->stamps.system, {key, buffer_slice(&record)}};
    tw_status status = record.failed ? fail_memory(error) : sql_change(c, PUT, row, error);
    buffer_free(&record);
    return status;
}

tw_status stamps_note(catalog *c, int64_t bucket, slice key, tw_error *error)
{
    stamp_notes *n = &c->stamps;
    int64_t own = area_id(bucket, AREA_CURRENT);
    if (own != n->bucket) {
        TRY(find_system(c, error));
        if (own == n->system) {
            return TW_OK;
        }
        n->bucket = own;
        memset(n->changed, 0, sizeof n->changed);
    }
    bool is_shown = bucket == own || bucket == area_id(bucket, AREA_PAST);
    const bool changes[STAMP_KINDS] = {bucket == own, is_shown && !n->keeps_history};
    unsigned slot = slot_of(key);
    for (stamp_kind kind = 0; kind < STAMP_KINDS; kind++) {
        if (changes[kind] && !(n->changed[kind] >> slot & 1)) {
            TRY(renew(c, number_of(bucket, kind, slot), error));
            n->changed[kind] |= UINT64_C(1) << slot;
        }
    }
    return TW_OK;
}

/* ---- Reading ---- */

static tw_status add_row(void *context, const result_row *row, bool *more, tw_error *error)
{
    uint64_t *digest = context;
    slice record = sql_column(row, 1);
    for (size_t i = 0; i < record.size; i++) {
        *digest = mix64(*digest + (uint8_t)record.data[i] + 1);
    }
    return TW_OK;
}

/* The digest of so many stamps, or 0 if none of them has ever changed. */
static tw_status read_range(catalog *c, int64_t first, int64_t count, uint64_t *digest,
                            tw_error *error)
{
    *digest = 0;
    if (!c->db) {
        arguments range = {first, .value = first + count};
        return sql_run(c, STAMP, range, sql_read_numbers, digest, error);
    }
    char keys[2][STAMP_KEY_BYTES];
    TRY(find_system(c, error));
    arguments range = {c->stamps.system, {key_of(keys[0], first), key_of(keys[1], first + count)}};
    return sql_run(c, SCAN, range, add_row, digest, error);
}

tw_status stamps_read(catalog *c, int64_t bucket, slice folder, uint64_t *stamp, tw_error *error)
{
    stamp_kind kind = id_is_snapshot(bucket) ? STAMP_HISTORY : STAMP_CURRENT;
    int64_t first = number_of(bucket, kind, slot_of(folder));
    TRY(read_range(c, first, folder.size > 0 ? 1 : STAMP_SLOTS, stamp, error));
    if (*stamp != 0) {
        return TW_OK;
    }
    /* Snapshots are no older than stamps. */
    if (kind == STAMP_HISTORY) {
        *stamp = 1;
        return TW_OK;
    }
    /* The release that wrote these rows refuses a catalog with stamps. So any stamp of the bucket
     * shows that it has not written since. */
    return read_range(c, number_of(bucket, kind, 0), STAMP_SLOTS, stamp, error);
}
