#include "store/write/handover.h"

#include "base/crc32c.h"
#include "store/write/changes.h"
#include "store/write/staged.h"

#define HANDOVER_VERSION 1

tw_status handover_encode(const handover *h, buffer *bytes, tw_error *error)
{
    buffer_put_varint(bytes, HANDOVER_VERSION);
    buffer_put_slice(bytes, h->store_id);
    buffer_put_slice(bytes, h->segments);
    buffer_put_slice(bytes, h->changes);
    uint32_t crc = crc32c(bytes->data, bytes->size);
    buffer_append(bytes, &crc, sizeof crc);
    return bytes->failed ? fail_memory(error) : TW_OK;
}

static bool are_sound_segments(slice segments)
{
    for (cursor from = {segments, false}; from.rest.size > 0;) {
        segment_row row = {0};
        cursor_copy(&from, &row, sizeof row);
        if (from.failed || row.id == 0 || row.size == 0 || row.size > UINT32_MAX) {
            return false;
        }
    }
    return true;
}

static bool is_sound_change(const staged_change *c)
{
    object o = {0};
    return c->expected.size == 0 && bucket_name_check(c->name.bucket, NULL) == TW_OK &&
           object_decode(c->name.key, c->record, &o) &&
           object_check(c->name, &o.facts, NULL) == TW_OK &&
           lifetime_equal(&o.facts.life, &(lifetime){0});
}

static bool are_sound_changes(slice changes)
{
    staged_change c;
    for (cursor from = {changes, false}; staged_next(&from, &c);) {
        if (from.failed || !is_sound_change(&c)) {
            return false;
        }
    }
    return true;
}

tw_status handover_parse(slice bytes, handover *h, tw_error *error)
{
    cursor from = {bytes, false};
    uint64_t version = cursor_varint(&from);
    h->store_id = cursor_slice(&from);
    h->segments = cursor_slice(&from);
    h->changes = cursor_slice(&from);
    uint32_t crc = 0;
    cursor_copy(&from, &crc, sizeof crc);
    if (from.failed || from.rest.size > 0 || version != HANDOVER_VERSION ||
        crc != crc32c(bytes.data, bytes.size - sizeof crc) || !are_sound_segments(h->segments) ||
        !are_sound_changes(h->changes)) {
        return fail(error, TW_INVALID,
                    "a handover is damaged, or from another version of Tensorwell");
    }
    return TW_OK;
}
