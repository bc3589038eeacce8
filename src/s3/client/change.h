/* Changing what S3 holds. A body's checksum is signed, so the server refuses one that was damaged
 * on its way. */
#pragma once

#include "s3/client/session.h"

#define PARTS_MAX 10000

typedef struct s3_bytes {
    slice data;

    /* Sends this CRC32C in place of the SHA-256, which takes a core seconds for each GB. It is for
     * servers that check it: older ones ignore it. */
    bool by_crc;
    uint32_t crc;

    s3_windowed *windowed; /* in place of `data`, and with a CRC32C */
} s3_bytes;

tw_status s3_put(s3_session *s, slice key, s3_bytes bytes, tw_error *error);

/* Whether the server refuses a wrong CRC32C for `key`, which is deleted if it does not. */
bool s3_checks_crc(s3_session *s, slice key);

/* A key that is not there counts as deleted. TW_NOT_FOUND means that the bucket is missing. */
tw_status s3_delete(s3_session *s, slice key, tw_error *error);

/* A multipart upload. Start it with the first three fields. Sessions may put parts at once. */
typedef struct s3_upload {
    slice key;
    uint64_t size;
    size_t part_count;

    slice more_headers; /* the object's, as a call takes them */
    uint64_t origin;    /* if not 0, the mark's first digits */
    bool unmarked;
    char mark[32]; /* random digits, which the object keeps */
    buffer id;
    buffer *etags;
} s3_upload;

tw_status upload_begin(s3_session *s, s3_upload *u, tw_error *error);

/* Parts count from 0. */
tw_status upload_part(s3_session *s, s3_upload *u, size_t part, s3_bytes bytes, tw_error *error);

/* Given TW_OK, makes the parts the object. After any failure it tries to drop them. Frees `u`. */
tw_status upload_end(s3_session *s, s3_upload *u, tw_status status, tw_error *error);
