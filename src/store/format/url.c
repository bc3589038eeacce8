#include "store/format/url.h"

#include "base/text.h"

#include <ctype.h>
#include <strings.h>

#define SCHEME "tw://"

bool url_is_stored(const char *text)
{
    return strncasecmp(text, SCHEME, strlen(SCHEME)) == 0;
}

bool bucket_name_is_valid(slice name)
{
    bool valid = name.size > 0 && name.size <= BUCKET_MAX_BYTES;
    for (size_t i = 0; valid && i < name.size; i++) {
        char c = name.data[i];
        valid = (c >= 'a' && c <= 'z') || (c >= '0' && c <= '9') ||
                (i > 0 && (c == '.' || c == '-' || c == '_'));
    }
    return valid;
}

slice bucket_without_snapshot(slice name)
{
    const char *at = name.size > 0 ? memchr(name.data, '@', name.size) : NULL;
    return (slice){name.data, at ? (size_t)(at - name.data) : name.size};
}

slice snapshot_of_bucket(slice name)
{
    size_t size = bucket_without_snapshot(name).size;
    return size < name.size ? slice_from(name, size + 1) : (slice){0};
}

tw_status snapshot_name_check(slice name, tw_error *error)
{
    bool valid = name.size > 0 && name.size <= SNAPSHOT_MAX_BYTES;
    for (size_t i = 0; valid && i < name.size; i++) {
        char c = name.data[i];
        valid = (isascii(c) && isalnum(c)) || (i > 0 && (c == '.' || c == '-' || c == '_'));
    }
    if (!valid) {
        return fail(error, TW_INVALID,
                    "a snapshot's name has 1 to %d letters, digits, '.', '-' or '_', and starts "
                    "with a letter or digit",
                    SNAPSHOT_MAX_BYTES);
    }
    return TW_OK;
}

bool bucket_or_snapshot_is_valid(slice name)
{
    if (bucket_name_is_valid(name)) {
        return true;
    }
    return bucket_name_is_valid(bucket_without_snapshot(name)) &&
           snapshot_name_check(snapshot_of_bucket(name), NULL) == TW_OK;
}

tw_status bucket_name_check(slice name, tw_error *error)
{
    if (bucket_name_is_valid(name)) {
        return TW_OK;
    }
    if (bucket_or_snapshot_is_valid(name)) {
        return fail(error, TW_DENIED, "tw://%.*s is a snapshot, which can only be read",
                    SLICE_ARG(name));
    }
    return fail(error, TW_INVALID,
                "a bucket's name has 1 to %d lower-case letters, digits, '.', '-' or '_', "
                "and starts with a letter or digit",
                BUCKET_MAX_BYTES);
}

tw_status key_check(slice key, tw_error *error)
{
    if (key.size > KEY_MAX_BYTES) {
        return fail(error, TW_INVALID, "the key has %zu bytes, and the limit is %d", key.size,
                    KEY_MAX_BYTES);
    }
    if (!text_is_utf8(key)) {
        return fail(error, TW_INVALID, "the name is not UTF-8, as a key must be; rename it");
    }
    /* No address could name such a key, and key_range_of relies on there being none. */
    if (key.size > 0 && memchr(key.data, '\0', key.size)) {
        return fail(error, TW_INVALID,
                    "the name has a zero byte, which no key may have; rename it");
    }
    return TW_OK;
}

tw_status url_parse(const char *text, url *parsed, tw_error *error)
{
    if (!url_is_stored(text)) {
        return fail(error, TW_INVALID, "%s: expected an address like tw://bucket/key", text);
    }
    const char *bucket = text + strlen(SCHEME);
    size_t size = strcspn(bucket, "/");
    *parsed = (url){{bucket, size}, slice_of(bucket + size + (bucket[size] == '/'))};
    slice own = bucket_without_snapshot(parsed->bucket);
    tw_status status = bucket_name_check(own, error);
    if (status == TW_OK && own.size < size) {
        status = snapshot_name_check(snapshot_of_bucket(parsed->bucket), error);
    }
    if (status == TW_OK) {
        status = key_check(parsed->key, error);
    }
    if (status != TW_OK) {
        error_prefix(error, "%s", text);
    }
    return status;
}

tw_status url_parse_object(const char *text, url *parsed, tw_error *error)
{
    TRY(url_parse(text, parsed, error));
    if (parsed->key.size == 0) {
        return fail(error, TW_INVALID, "%s: this names a bucket; add a key", text);
    }
    return TW_OK;
}

slice key_as_folder(slice key, char folder[KEY_MAX_BYTES + 1])
{
    memcpy(folder, key.data, key.size);
    if (key.size > 0 && key.data[key.size - 1] != '/') {
        folder[key.size++] = '/';
    }
    return (slice){folder, key.size};
}
