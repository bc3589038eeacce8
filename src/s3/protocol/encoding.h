/* How S3 spells names, times and ranges. */
#pragma once

#include "base/buffer.h"
#include "base/date.h"
#include "base/text.h"

/* A header, a query parameter or a tag. */
typedef struct field {
    slice name;
    slice value;
} field;

/* The first such field's value. Its data is NULL if there is none. */
static inline slice field_find(const field *fields, size_t count, slice name)
{
    for (size_t i = 0; i < count; i++) {
        if (slice_equal(fields[i].name, name)) {
            return fields[i].value;
        }
    }
    return (slice){0};
}

/* Whether the text can be a header's value, and nothing more than that. */
bool is_header_value(slice text);

/* Escapes all but letters, digits and "-._~", and with `keep_slashes` '/'. */
void uri_encode(buffer *out, slice text, bool keep_slashes);

void base64_encode(buffer *out, slice bytes);

/* False unless the text is exactly `size` bytes, at most 64, in base64. */
bool base64_decode(slice text, void *bytes, size_t size);

#define TIME_HTTP "%a, %d %b %Y %H:%M:%S GMT"
#define TIME_XML "%Y-%m-%dT%H:%M:%S.000Z"
#define TIME_SIGNED "%Y%m%dT%H%M%SZ"

void time_encode(buffer *out, const char *format, int64_t seconds);

/* Any of the three forms that HTTP allows, or that of botocore's Date header. */
bool time_decode_http(slice text, int64_t *seconds);

/* A value of the Range header, before the object's size is known. */
typedef struct byte_range {
    bool has_first; /* if not, `last` counts bytes from the end */
    bool has_last;
    uint64_t first;
    uint64_t last;
} byte_range;

/* False for anything but one well-formed range of bytes. */
bool range_decode(slice text, byte_range *range);

/* False if the range holds none of an object's `total` bytes. */
bool range_resolve(byte_range range, uint64_t total, uint64_t *first, uint64_t *size);
