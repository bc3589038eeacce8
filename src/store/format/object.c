#include "store/format/object.h"

#include "base/crc32c.h"

#include <pthread.h>

/* block_shifts[i][byte] is that byte, as the i-th of a checksum, shifted past one block. */
static uint32_t block_shifts[4][256];
static pthread_once_t block_shifts_once = PTHREAD_ONCE_INIT;

void extent_encode(buffer *extents, const extent *e)
{
    buffer_put_varint(extents, e->segment);
    buffer_put_varint(extents, e->offset);
    buffer_put_varint(extents, e->size);
    buffer_append(extents, &e->crc, sizeof e->crc);
}

bool extent_next(slice *extents, extent *e)
{
    if (extents->size == 0) {
        return false;
    }
    cursor c = {*extents, false};
    e->segment = (uint32_t)cursor_varint(&c);
    e->offset = cursor_varint(&c);
    e->size = (uint32_t)cursor_varint(&c);
    cursor_copy(&c, &e->crc, sizeof e->crc);
    *extents = c.rest;
    return !c.failed;
}

uint64_t extents_size(slice extents)
{
    uint64_t size = 0;
    for (extent e; extent_next(&extents, &e);) {
        size += e.size;
    }
    return size;
}

/* SQLite has no checksums of its own, so the record's covers the key too. A retired row's suffix
 * only repeats its lifetime, so its record is valid under the plain key as well. */
static uint32_t record_crc(slice key, const lifetime *life, slice fields)
{
    if (life->flags & LIFE_RETIRED) {
        key = key_without_suffix(key);
    }
    return ~crc32c_feed(crc32c_feed(CRC32C_START, key.data, key.size), fields.data, fields.size);
}

void object_encode(buffer *record, slice key, slice extents, const object_facts *facts)
{
    buffer_clear(record);
    buffer_put_slice(record, extents);
    buffer_append(record, &facts->modified_ns, sizeof facts->modified_ns);
    buffer_append(record, &facts->origin, sizeof facts->origin);
    buffer_append(record, facts->etag.digest, DIGEST_BYTES);
    buffer_put_varint(record, facts->etag.parts);
    buffer_put_slice(record, facts->metadata);
    const lifetime *life = &facts->life;
    if (life->born | life->ended | life->version | life->flags) {
        buffer_put_varint(record, life->born);
        buffer_put_varint(record, life->ended);
        buffer_put_varint(record, life->version);
        buffer_put_varint(record, life->flags);
    }
    uint32_t crc = record_crc(key, life, buffer_slice(record));
    buffer_append(record, &crc, sizeof crc);
}

bool object_decode(slice key, slice record, object *decoded)
{
    cursor c = {record, false};
    object_facts *facts = &decoded->facts;
    uint32_t crc = 0;
    decoded->key = key;
    decoded->record = record;
    decoded->extents = cursor_slice(&c);
    cursor_copy(&c, &facts->modified_ns, sizeof facts->modified_ns);
    cursor_copy(&c, &facts->origin, sizeof facts->origin);
    cursor_copy(&c, facts->etag.digest, DIGEST_BYTES);
    facts->etag.parts = (uint32_t)cursor_varint(&c);
    facts->metadata = cursor_slice(&c);
    facts->life = (lifetime){0};
    if (c.rest.size > sizeof crc) {
        facts->life.born = cursor_varint(&c);
        facts->life.ended = cursor_varint(&c);
        facts->life.version = cursor_varint(&c);
        facts->life.flags = cursor_varint(&c);
    }
    cursor_copy(&c, &crc, sizeof crc);
    if (c.failed || c.rest.size > 0 || decoded->extents.size == 0 ||
        crc != record_crc(key, &facts->life, (slice){record.data, record.size - sizeof crc})) {
        return false;
    }
    decoded->size = extents_size(decoded->extents);
    return true;
}

void block_sums_append(buffer *sums, const void *data, size_t size)
{
    for (size_t at = 0; at < size; at += BLOCK_BYTES) {
        uint32_t crc = crc32c((const char *)data + at, MIN(size - at, BLOCK_BYTES));
        buffer_append(sums, &crc, sizeof crc);
    }
}

static void block_shifts_init(void)
{
    for (uint32_t i = 0; i < 4 * 256; i++) {
        block_shifts[i / 256][i % 256] = crc32c_shift((i % 256) << (i / 256 * 8), BLOCK_BYTES);
    }
}

uint32_t block_sums_join(const uint32_t *sums, uint64_t size)
{
    pthread_once(&block_shifts_once, block_shifts_init);
    uint32_t crc = 0;
    for (; size >= BLOCK_BYTES; size -= BLOCK_BYTES) {
        crc = block_shifts[0][crc & 255] ^ block_shifts[1][crc >> 8 & 255] ^
              block_shifts[2][crc >> 16 & 255] ^ block_shifts[3][crc >> 24] ^ *sums++;
    }
    return size > 0 ? crc32c_join(crc, *sums, size) : crc;
}

uint32_t extents_crc(slice extents)
{
    uint32_t crc = 0;
    for (extent e; extent_next(&extents, &e);) {
        crc = crc32c_join(crc, e.crc, e.size);
    }
    return crc;
}

bool object_has_same_bytes(const object *a, const object *b)
{
    return a->size == b->size && a->facts.modified_ns == b->facts.modified_ns &&
           a->facts.etag.parts == b->facts.etag.parts &&
           memcmp(a->facts.etag.digest, b->facts.etag.digest, DIGEST_BYTES) == 0 &&
           extents_crc(a->extents) == extents_crc(b->extents);
}

slice extents_none(void)
{
    /* Three varints and a checksum. */
    static const char zeros[3 + sizeof(uint32_t)];
    return (slice){zeros, sizeof zeros};
}
