/* The packed form of a batch read, which Tensorwell's client and server speak to each other.
 *
 * The request is a run of items. The reply is their bytes, back to back, and then the CRC32C of all
 * those, little-endian. An item that cannot be served whole fails the request. */
#pragma once

#include "base/buffer.h"

#define PACKED_OFFER_HEADER "x-tensorwell-batch"
#define PACKED_TYPE "application/vnd.tensorwell.batch.v1"

typedef struct packed_item {
    slice key;
    slice etag; /* without quotes */
    uint64_t first;
    uint64_t size;
} packed_item;

static inline void packed_put(buffer *body, const packed_item *item)
{
    buffer_put_slice(body, item->key);
    buffer_put_slice(body, item->etag);
    buffer_put_varint(body, item->first);
    buffer_put_varint(body, item->size);
}

static inline packed_item packed_take(cursor *body)
{
    packed_item item;
    item.key = cursor_slice(body);
    item.etag = cursor_slice(body);
    item.first = cursor_varint(body);
    item.size = cursor_varint(body);
    return item;
}
