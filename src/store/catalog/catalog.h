/* Reading the catalog's buckets. schema.h has the terms.
 *
 * Wherever these take a bucket's name, it may also be BUCKET@NAME, which is a snapshot, or the name
 * of one of the bucket's areas. The id that comes back then stands for that. */
#pragma once

#include "store/catalog/tables.h"

#define SETTINGS_PREFIX "bucket/"
#define SNAPSHOTS_SETTING "snapshot/"
#define SYSTEM_KEY_BYTES 192

tw_status catalog_bucket(catalog *c, slice name, bucket_info *bucket, tw_error *error);
/* A bucket that is missing is no error here. It has the id 0, and so no rows. */
tw_status catalog_look_for_bucket(catalog *c, slice name, bucket_info *bucket, tw_error *error);
tw_status catalog_ensure_bucket(catalog *c, slice name, bucket_info *bucket, tw_error *error);

/* Replaces the contents of `found`. */
tw_status catalog_scan(catalog *c, int64_t bucket, key_range range, catalog_rows *found,
                       tw_error *error);

/* The object holds until the next call of either of these. */
tw_status catalog_find(catalog *c, int64_t bucket, slice key, object *o, bool *found,
                       tw_error *error);
tw_status catalog_find_url(catalog *c, url name, object *o, bool *found, tw_error *error);

/* As catalog_put, for a record that is not encoded yet. */
tw_status catalog_put_object(catalog *c, int64_t bucket, slice key, slice extents,
                             const object_facts *facts, tw_error *error);

slice area_name(char name[AREA_NAME_BYTES], const bucket_info *bucket, area which);
area area_of_name(slice name);

/* The key of a retired row. `suffix` orders the rows of one object's key. */
slice retired_key(char to[ROW_KEY_MAX_BYTES + 1], slice key, uint64_t suffix);

/* A key in the system bucket; system.h lists them. */
slice system_key_of_bucket(char key[SYSTEM_KEY_BYTES], const char *prefix,
                           const bucket_info *bucket, slice rest);

/* The origin of a snapshot's row is its epoch. With an empty name, the prefix of all such rows. */
slice snapshot_key(char key[SYSTEM_KEY_BYTES], const bucket_info *bucket, slice name);

static inline bool snapshot_shows(uint64_t epoch, const lifetime *life)
{
    return life->born <= epoch && (!(life->flags & LIFE_RETIRED) || epoch < life->ended);
}
