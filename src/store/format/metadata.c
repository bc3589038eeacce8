#include "store/format/metadata.h"

#include "base/text.h"

#include <stdlib.h>

#define METADATA_VERSION 1
#define TAG_NAME_MAX_CHARACTERS 128
#define TAG_VALUE_MAX_CHARACTERS 256

void metadata_add(buffer *metadata, entry_kind kind, slice name, slice value)
{
    if (metadata->size == 0) {
        buffer_put_varint(metadata, METADATA_VERSION);
    }
    buffer_put_varint(metadata, kind);
    buffer_put_slice(metadata, name);
    buffer_put_slice(metadata, value);
}

bool metadata_is_readable(slice metadata)
{
    return metadata.size == 0 || metadata.data[0] == METADATA_VERSION;
}

static bool next_entry(slice metadata, size_t *at, uint64_t *kind, field *entry)
{
    *at = MAX(*at, 1);
    if (*at >= metadata.size) {
        return false;
    }
    cursor c = {slice_from(metadata, *at), false};
    *kind = cursor_varint(&c);
    entry->name = cursor_slice(&c);
    entry->value = cursor_slice(&c);
    *at = metadata.size - c.rest.size;
    return !c.failed;
}

void metadata_add_some(buffer *metadata, slice from, unsigned kinds)
{
    uint64_t kind = 0;
    field entry;
    for (size_t at = 0; next_entry(from, &at, &kind, &entry);) {
        if (kind < 32 && (kinds & ENTRIES(kind))) {
            metadata_add(metadata, (entry_kind)kind, entry.name, entry.value);
        }
    }
}

bool metadata_next(slice metadata, entry_kind kind, size_t *at, field *entry)
{
    for (uint64_t found = 0; next_entry(metadata, at, &found, entry);) {
        if (found == kind) {
            return true;
        }
    }
    return false;
}

slice metadata_value(slice metadata, entry_kind kind)
{
    field entry;
    return metadata_next(metadata, kind, &(size_t){0}, &entry) ? entry.value : (slice){0};
}

const char *metadata_standard_header(slice name)
{
    static const char *const names[] = {"Cache-Control",    "Content-Disposition",
                                        "Content-Encoding", "Content-Language",
                                        "Content-Type",     "Expires"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (text_matches(name, names[i])) {
            return names[i];
        }
    }
    return NULL;
}

static int tag_compare(const void *a, const void *b)
{
    return slice_compare(((const field *)a)->name, ((const field *)b)->name);
}

void metadata_add_tags(buffer *metadata, slice packed)
{
    field tags[BUCKET_TAGS_MAX + 1];
    size_t count = 0;
    for (cursor c = {packed, false}; c.rest.size > 0 && count < COUNT_OF(tags); count++) {
        tags[count].name = cursor_slice(&c);
        tags[count].value = cursor_slice(&c);
    }
    qsort(tags, count, sizeof *tags, tag_compare);
    for (const field *t = tags; t < tags + count; t++) {
        metadata_add(metadata, ENTRY_TAG, t->name, t->value);
    }
}

size_t metadata_header_limit_passed(slice metadata)
{
    size_t user_bytes = 0;
    size_t all_bytes = 0;
    field header;
    for (size_t at = 0; metadata_next(metadata, ENTRY_HEADER, &at, &header);) {
        all_bytes += header.name.size + header.value.size;
        if (text_skip(&header.name, USER_HEADER_PREFIX)) {
            user_bytes += header.name.size + header.value.size;
        }
    }
    if (user_bytes > USER_HEADERS_MAX_BYTES) {
        return USER_HEADERS_MAX_BYTES;
    }
    return all_bytes > ALL_HEADERS_MAX_BYTES ? ALL_HEADERS_MAX_BYTES : 0;
}

static bool is_tag_text(slice text, size_t most)
{
    size_t characters = 0;
    for (size_t i = 0; i < text.size; i++) {
        characters += (text.data[i] & 0xc0) != 0x80;
    }
    return characters <= most && text_is_utf8(text) && is_header_value(text);
}

tw_status metadata_check_tags(slice metadata, size_t most, tw_error *error)
{
    slice previous = {"", 0};
    field tag;
    for (size_t at = 0, count = 1; metadata_next(metadata, ENTRY_TAG, &at, &tag); count++) {
        if (count > most) {
            return fail(error, TW_INVALID, "There can be at most %zu tags", most);
        }
        if (tag.name.size == 0 || !is_tag_text(tag.name, TAG_NAME_MAX_CHARACTERS)) {
            return fail(error, TW_INVALID, "The TagKey you have provided is invalid");
        }
        if (!is_tag_text(tag.value, TAG_VALUE_MAX_CHARACTERS)) {
            return fail(error, TW_INVALID, "The TagValue you have provided is invalid");
        }
        if (slice_equal(previous, tag.name)) {
            return fail(error, TW_INVALID, "Cannot provide multiple Tags with the same key");
        }
        previous = tag.name;
    }
    return TW_OK;
}

tw_status metadata_check(slice metadata, size_t most_tags, tw_error *error)
{
    size_t limit = metadata_header_limit_passed(metadata);
    if (limit != 0) {
        return fail(error, TW_INVALID, "the object's headers take more than %zu bytes", limit);
    }
    return metadata_check_tags(metadata, most_tags, error);
}
