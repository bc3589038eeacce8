#include "base/buffer.h"

#include <stdlib.h>

bool buffer_reserve(buffer *b, size_t more)
{
    if (b->data && more <= b->capacity - b->size) {
        return true;
    }
    size_t capacity = MAX(b->size + more, MAX(256, b->capacity + b->capacity / 2));
    char *data = more < SIZE_MAX / 4 ? realloc(b->data, capacity) : NULL;
    if (!data) {
        b->failed = true;
        return false;
    }
    b->data = data;
    b->capacity = capacity;
    return true;
}

void buffer_free(buffer *b)
{
    free(b->data);
    *b = (buffer){0};
}

void buffer_put_varint(buffer *b, uint64_t value)
{
    uint8_t bytes[10];
    size_t size = 0;
    for (; value >= 0x80; value >>= 7) {
        bytes[size++] = (uint8_t)(value | 0x80);
    }
    bytes[size++] = (uint8_t)value;
    buffer_append(b, bytes, size);
}

void buffer_put_slice(buffer *b, slice text)
{
    buffer_put_varint(b, text.size);
    buffer_append(b, text.data, text.size);
}
