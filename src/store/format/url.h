/* tw://bucket/key addresses, and the rules for names. */
#pragma once

#include "base/base.h"
#include "base/error.h"

#define BUCKET_MAX_BYTES 63
#define KEY_MAX_BYTES 1024
#define SNAPSHOT_MAX_BYTES 63
/* Of the part of an address before the key: BUCKET, or BUCKET@SNAPSHOT. */
#define URL_BUCKET_MAX_BYTES (BUCKET_MAX_BYTES + 1 + SNAPSHOT_MAX_BYTES)

/* Holds the store's own rows: buckets' settings, and uploads that are not complete. No address can
 * name it. It sorts before all other buckets, which compaction relies on. */
#define SYSTEM_BUCKET ".system"

/* The key is taken as written: no escapes, and no meaning in "." or "//". */
typedef struct url {
    slice bucket; /* BUCKET@NAME is a snapshot of the bucket */
    slice key;    /* may be empty, as a prefix */
} url;

#define URL_FORMAT "tw://%.*s/%.*s"
#define URL_ARG(u) SLICE_ARG((u).bucket), SLICE_ARG((u).key)

bool url_is_stored(const char *text);

/* The result points into `text`. */
tw_status url_parse(const char *text, url *parsed, tw_error *error);

/* The same, for an address that must name one object. */
tw_status url_parse_object(const char *text, url *parsed, tw_error *error);

bool bucket_name_is_valid(slice name);
tw_status bucket_name_check(slice name, tw_error *error);
tw_status snapshot_name_check(slice name, tw_error *error);

/* The bucket's own name, and the snapshot's. The latter's data is NULL if there is no '@'. */
slice bucket_without_snapshot(slice name);
slice snapshot_of_bucket(slice name);

/* Whether it is a valid BUCKET or BUCKET@NAME. */
bool bucket_or_snapshot_is_valid(slice name);

tw_status key_check(slice key, tw_error *error);

/* The prefix that a key stands for as a folder: "train" holds "train/a" but not "train2/a". */
slice key_as_folder(slice key, char folder[KEY_MAX_BYTES + 1]);
