/* The locks that a commit holds, for the one statement that checks and applies it.
 *
 * Objects' rows are locked one by one, by PostgreSQL, so commits to different keys do not wait for
 * each other. Row locks cannot keep a new row out of a range that a commit has scanned, and are
 * slow on a row that every commit reads, such as a bucket's rules. So there are advisory locks too,
 * on three levels:
 *
 *     the catalog   Shared by every commit.
 *     an area       Shared by a commit that uses it. Exclusive for a scan of more than one group.
 *     a group       Shared to read or scan it, and exclusive to write it. A group is one key's
 *                   versions or past rows, one bucket's settings, or one upload's parts.
 *
 * The server has room for only so many locks. A commit that needs too many on one level takes the
 * level above exclusively. Locks are taken in ascending order. Those of users' areas come first, so
 * a transaction that holds one of them already (postgres_hold) can take the rest.
 *
 * A bucket's quota has a lock of its own, which a commit takes after all others. */
#include "base/crc32c.h"
#include "base/numbers.h"
#include "store/catalog/postgres_state.h"
#include "store/catalog/system.h"

#include <stdlib.h>

#define GROUPS_PER_AREA 24
#define LOCKS_MAX 64
#define OWN_AREA_LOCKS (INT64_C(1) << 36)
#define QUOTA_LOCKS (INT64_C(1) << 40)
#define GROUP_LOCKS (INT64_C(1) << 62)

typedef struct lock {
    int64_t area;
    int64_t number;
    bool exclusive;
} lock;

int64_t postgres_area_lock(int64_t bucket)
{
    return bucket > SYSTEM_ID ? bucket : OWN_AREA_LOCKS + bucket;
}

int64_t postgres_quota_lock(int64_t bucket)
{
    return QUOTA_LOCKS + bucket;
}

bool postgres_locks_rows(int64_t bucket)
{
    int64_t which = bucket >> AREA_SHIFT;
    return bucket == TABLE_SEGMENTS ||
           (bucket > SYSTEM_ID && (which == AREA_CURRENT || which == AREA_CHANGED));
}

/* The start that the key shares with its whole group. `*is_closed` if the key goes past that. */
static slice group_of(int64_t bucket, slice key, bool *is_closed)
{
    bool by_folder = bucket == SYSTEM_ID && !slice_starts_with(key, slice_of(UPLOADS_PREFIX));
    for (size_t i = 0, slashes = 0; i < key.size; i++) {
        slashes += key.data[i] == '/';
        if (by_folder ? slashes == 2 : bucket > SYSTEM_ID && (uint8_t)key.data[i] <= 1) {
            *is_closed = true;
            return (slice){key.data, i + by_folder};
        }
    }
    *is_closed = false;
    return key;
}

static void add(buffer *locks, lock wanted)
{
    size_t count = BUFFER_COUNT(*locks, lock);
    lock *last = count > 0 ? &BUFFER_ITEMS(*locks, lock)[count - 1] : NULL;
    if (last && last->number == wanted.number) {
        last->exclusive |= wanted.exclusive;
    } else {
        buffer_append(locks, &wanted, sizeof wanted);
    }
}

static void add_area(buffer *locks, int64_t bucket, bool exclusive)
{
    add(locks, (lock){bucket, postgres_area_lock(bucket), exclusive});
}

static void add_group(buffer *locks, int64_t bucket, slice group, bool exclusive)
{
    uint64_t hash = mix64(mix64((uint64_t)bucket) ^ crc32c(group.data, group.size));
    add(locks, (lock){bucket, GROUP_LOCKS | (int64_t)(hash >> 2), exclusive});
}

static void add_wanted(postgres *p, buffer *locks)
{
    bool is_closed = false;
    for (const work_row *row = p->rows.first[0]; row; row = row->next[0]) {
        if (!row->relied_on && !row->written.data) {
            continue;
        }
        add_area(locks, row->bucket, false);
        if (!postgres_locks_rows(row->bucket)) {
            add_group(locks, row->bucket, group_of(row->bucket, row->key, &is_closed),
                      row->written.data != NULL);
        }
    }
    for (size_t i = 0; i < BUFFER_COUNT(p->ranges, seen_range); i++) {
        const seen_range *range = &BUFFER_ITEMS(p->ranges, seen_range)[i];
        slice first = group_of(range->bucket, range->first, &is_closed);
        slice last = group_of(range->bucket, range->asked_end, &is_closed);
        bool is_narrow =
            !postgres_locks_rows(range->bucket) && is_closed && slice_equal(first, last);
        add_area(locks, range->bucket, !is_narrow);
        if (is_narrow) {
            add_group(locks, range->bucket, first, false);
        }
    }
}

static int by_number(const void *a, const void *b)
{
    return ORDER(((const lock *)a)->number, ((const lock *)b)->number);
}

static int by_area(const void *a, const void *b)
{
    int order = ORDER(((const lock *)a)->area, ((const lock *)b)->area);
    return order ? order : by_number(a, b);
}

/* Sorts them, and merges those that are the same. */
static void sort(buffer *locks, int (*compare)(const void *, const void *))
{
    size_t count = BUFFER_COUNT(*locks, lock);
    if (count > 0) {
        qsort(locks->data, count, sizeof(lock), compare);
    }
    locks->size = 0;
    for (size_t i = 0; i < count; i++) {
        add(locks, BUFFER_ITEMS(*locks, lock)[i]);
    }
}

/* Sorted by area, each area's own lock comes before those of its groups. */
static void widen_crowded_areas(buffer *locks)
{
    lock *all = BUFFER_ITEMS(*locks, lock);
    size_t count = BUFFER_COUNT(*locks, lock);
    size_t kept = 0;
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && all[end].area == all[first].area) {
            end++;
        }
        all[first].exclusive |= end - first - 1 > GROUPS_PER_AREA;
        size_t needed = all[first].exclusive ? 1 : end - first;
        memmove(&all[kept], &all[first], needed * sizeof *all);
        kept += needed;
    }
    locks->size = kept * sizeof *all;
}

void postgres_list_locks(postgres *p, buffer *array)
{
    buffer locks = {0};
    add_wanted(p, &locks);
    sort(&locks, by_area);
    widen_crowded_areas(&locks);
    sort(&locks, by_number);
    size_t count = BUFFER_COUNT(locks, lock);
    bool takes_all = count > LOCKS_MAX || locks.failed || p->is_creating;
    pq_add_number(array, takes_all ? -LOCK_OF_CATALOG : LOCK_OF_CATALOG);
    for (size_t i = 0; i < count && !takes_all; i++) {
        const lock *l = &BUFFER_ITEMS(locks, lock)[i];
        pq_add_number(array, l->exclusive ? -l->number : l->number);
    }
    buffer_free(&locks);
}
