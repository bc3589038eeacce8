/* S3's versions: rows that a bucket keeps after they have ended.
 *
 * The current version of a key is its ordinary row, so reading it costs nothing more. The others
 * lie in the bucket's AREA_VERSIONS, newest first, and so do all delete markers. A key whose newest
 * version is a delete marker has no ordinary row.
 *
 * A version's number is the time of its commit, raised if need be above the key's other numbers.
 * Its id is that number in hex, or "null" if versioning was not enabled when it was written. A key
 * has at most one null version. One from before there was any versioning has the number 0. */
#pragma once

#include "store/catalog/lifetimes.h"

#define VERSION_ID_BYTES 17

slice version_id_format(const lifetime *life, char text[VERSION_ID_BYTES]);

/* Sets only the version and its flag. False if the text is no id. */
bool version_id_parse(slice text, lifetime *id);

/* The key of the version's row in AREA_VERSIONS. */
slice version_key(char to[ROW_KEY_MAX_BYTES + 1], slice key, uint64_t number);

/* The version, current or not, or the delete marker with that id, as catalog_find gives it. A
 * snapshot has only the version that was current. */
tw_status versions_find(catalog *c, const bucket_info *bucket, slice key, lifetime id, object *o,
                        bool *found, tw_error *error);

/* The newest of the key's rows in AREA_VERSIONS. */
tw_status versions_find_retired(catalog *c, const bucket_info *bucket, slice key, found_row *row,
                                tw_error *error);

/* Whether the bucket's quota has room for this write. One that makes nothing grow always fits. */
tw_status versions_fit_quota(catalog *c, const bucket_info *bucket, slice key, uint64_t size,
                             bool *fits, tw_error *error);

/* A write and a delete, as the bucket's versioning has them. `*made` is the new version's or delete
 * marker's, and zeros in a bucket that has never had versioning. */
tw_status versions_put(catalog *c, const bucket_info *bucket, const object *o, lifetime *made,
                       tw_error *error);
tw_status versions_delete(catalog *c, const bucket_info *bucket, slice key, lifetime *made,
                          tw_error *error);

/* Deletes the version that was found with this lifetime. The next newest may become current. */
tw_status versions_remove(catalog *c, const bucket_info *bucket, slice key, lifetime life,
                          tw_error *error);

/* Replaces the version that was found with the object's lifetime. The size must stay the same. */
tw_status versions_amend(catalog *c, const bucket_info *bucket, const object *o, tw_error *error);
