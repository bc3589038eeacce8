/* tw://bucket/key addresses, and the rules for names. */
#pragma once

#include "base/base.h"
#include "base/error.h"

#define BUCKET_MAX_BYTES 63
#define KEY_MAX_BYTES 1024

/* Holds the store's own rows: buckets' settings, and uploads that are not complete. No address can
 * name it. It sorts before all other buckets, which compaction relies on. */
#define SYSTEM_BUCKET ".system"

/* The key is taken as written: no escapes, and no meaning in "." or "//". */
typedef struct url {
    slice bucket;
    slice key; /* may be empty, as a prefix */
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
tw_status key_check(slice key, tw_error *error);

/* The prefix that a key stands for as a folder: "train" holds "train/a" but not "train2/a". */
slice key_as_folder(slice key, char folder[KEY_MAX_BYTES + 1]);
