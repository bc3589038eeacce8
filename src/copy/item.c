#include "copy/item.h"

#include "base/text.h"
#include "s3/protocol/checksum.h"
#include "source/source.h"

#define MD5_DIGITS (2 * DIGEST_BYTES)

tw_status item_fail(copier *c, item *it, tw_status status, tw_error *error)
{
    /* A server that has not answered through all attempts will not answer for the next item. */
    bool is_outage = status == TW_IO && (source_of(c->from->address)->is_remote ||
                                         source_of(c->to->address)->is_remote);
    if (status == TW_OK || it->failed) {
        return TW_OK;
    }
    if (status == TW_CANCELLED || status == TW_NO_MEMORY || status == TW_NO_SPACE || is_outage) {
        return status;
    }
    it->failed = true;
    task_problem(c->task, error);
    return TW_OK;
}

tw_status item_fail_at_source(copier *c, item *it, tw_status status, tw_error *error)
{
    return item_fail(c, it, dataset_blame(c->input.dataset, it->number, status, error), error);
}

tw_status item_fail_in(copier *c, const place *p, item *it, tw_status status, tw_error *error)
{
    if (status != TW_OK && status != TW_CANCELLED) {
        place_blame(p, it->name, error);
    }
    return item_fail(c, it, status, error);
}

tw_status item_read(copier *c, item *it, uint64_t offset, size_t size, slice *bytes,
                    tw_error *error)
{
    if (it->data) {
        *bytes = (slice){it->data + offset, size};
        return TW_OK;
    }
    if (offset == 0) {
        read_ahead_begin(&c->input, &it->number, 1);
    }
    tw_status status = read_ahead_take(&c->input, offset, size, bytes, error);
    item_fail(c, it, status, error);
    return status;
}

bool etag_is_md5(slice tag)
{
    return hex_decode(tag, (char[DIGEST_BYTES]){0}, DIGEST_BYTES);
}

static tw_status hash_range(copier *c, item *it, uint64_t first, uint64_t end, checksum *md5,
                            tw_error *error)
{
    hasher h = {0};
    tw_status status = TW_OK;
    hasher_start(&h, CHECKSUM_MD5);
    for (uint64_t at = first; status == TW_OK && at < end; at += READ_AHEAD_MAX_BYTES) {
        slice bytes = {0};
        status = item_read(c, it, at, MIN(end - at, READ_AHEAD_MAX_BYTES), &bytes, error);
        hasher_add(&h, bytes);
    }
    if (status == TW_OK && !hasher_finish(&h, md5)) {
        status = fail(error, TW_UNSUPPORTED, "OpenSSL offers no MD5, which ETags need");
    }
    hasher_close(&h);
    return status;
}

static tw_status hash_parts(copier *c, item *it, uint64_t part_bytes, checksum *md5,
                            tw_error *error)
{
    hasher whole = {0};
    tw_status status = TW_OK;
    hasher_start(&whole, CHECKSUM_MD5);
    for (uint64_t at = 0; status == TW_OK && at < it->size; at += part_bytes) {
        status = hash_range(c, it, at, MIN(at + part_bytes, it->size), md5, error);
        hasher_add(&whole, checksum_bytes(md5));
    }
    hasher_finish(&whole, md5);
    hasher_close(&whole);
    return status;
}

tw_status item_has_etag(copier *c, item *it, slice tag, uint64_t part_bytes, bool *same,
                        tw_error *error)
{
    *same = tag.size > 0 && slice_is(tag, it->etag);
    slice suffix = tag;
    slice digits = text_cut(&suffix, '-');
    uint64_t parts = 0;
    bool has_our_parts =
        part_bytes > 0 && text_number(suffix, &parts) && parts == divide_up(it->size, part_bytes);
    checksum md5 = {0};
    if (*same) {
        return TW_OK;
    }
    if (has_our_parts) {
        TRY(hash_parts(c, it, part_bytes, &md5, error));
    } else if (etag_is_md5(tag) && !etag_is_md5(slice_of(it->etag))) {
        TRY(hash_range(c, it, 0, it->size, &md5, error));
    } else {
        return TW_OK;
    }
    char ours[MD5_DIGITS + 1] = "";
    hex_encode(md5.bytes, DIGEST_BYTES, ours);
    *same = text_matches(digits, ours);
    return TW_OK;
}

tw_status item_key_in(const place *p, const item *it, char key[KEY_MAX_BYTES + 1], url *name,
                      tw_error *error)
{
    size_t size = p->name.key.size + it->name.size;
    if (size > KEY_MAX_BYTES) {
        return fail(error, TW_INVALID, "a key has at most %d bytes", KEY_MAX_BYTES);
    }
    memcpy(mempcpy(key, p->name.key.data, p->name.key.size), it->name.data, it->name.size);
    *name = (url){p->name.bucket, {key, size}};
    return key_check(name->key, error);
}

static tw_status read_small_items(copier *c, tw_error *error)
{
    buffer numbers = {0};
    for (size_t i = 0; i < c->count; i++) {
        buffer_append(&numbers, &c->items[i].number, sizeof(uint32_t));
    }
    tw_status status = numbers.failed ? fail_memory(error) : TW_OK;
    read_ahead_begin(&c->input, BUFFER_ITEMS(numbers, uint32_t), c->count);
    for (item *it = c->items; status == TW_OK && it < c->items + c->count && it->data; it++) {
        slice bytes = {"", 0};
        status = read_ahead_take(&c->input, 0, it->size, &bytes, error);
        memcpy(it->data, bytes.data, bytes.size);
        status = item_fail(c, it, status, error);
        read_ahead_next(&c->input);
    }
    buffer_free(&numbers);
    return status;
}

tw_status run_load(copier *c, tw_error *error)
{
    uint64_t bytes = 0;
    for (const item *it = c->items; it < c->items + c->count; it++) {
        bytes += it->size <= SMALL_ITEM_MAX_BYTES ? it->size : 0;
    }
    buffer_clear(&c->data);
    char *free_space = buffer_extend(&c->data, bytes + 1);
    if (!free_space) {
        return fail_memory(error);
    }
    for (item *it = c->items; it < c->items + c->count && it->size <= SMALL_ITEM_MAX_BYTES; it++) {
        it->data = free_space;
        free_space += it->size;
    }
    /* Without metadata, a dataset may have a cheaper way than a request for each object. */
    return c->from->ops->load && c->to->ops->keeps_metadata ? c->from->ops->load(c, error)
                                                            : read_small_items(c, error);
}
