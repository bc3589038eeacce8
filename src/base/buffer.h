/* A growing array of bytes, and the little-endian fields of the stored formats. */
#pragma once

#include "base/base.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "stored formats are little-endian");

/* Zero is an empty buffer. A failed growth sets `failed`, which stays set until the buffer is
 * cleared, so a run of appends needs one check at its end. */
typedef struct buffer {
    char *data;
    size_t size;
    size_t capacity;
    bool failed;
} buffer;

/* A buffer that holds an array of `type`. */
#define BUFFER_ITEMS(b, type) ((type *)(void *)(b).data)
#define BUFFER_COUNT(b, type) ((b).size / sizeof(type))
#define BUFFER_PUSH(b, type) ((type *)buffer_extend(b, sizeof(type)))

bool buffer_reserve(buffer *b, size_t more);
void buffer_free(buffer *b);

#define BUFFER_NOT_OWNED SIZE_MAX

/* A buffer of bytes that it does not own. It may be read and freed, and nothing else. */
static inline buffer buffer_view(slice bytes)
{
    return (buffer){(char *)bytes.data, bytes.size, BUFFER_NOT_OWNED};
}

/* Adds `size` uninitialised bytes and returns them, or NULL. */
static inline void *buffer_extend(buffer *b, size_t size)
{
    if ((!b->data || size > b->capacity - b->size) && !buffer_reserve(b, size)) {
        return NULL;
    }
    b->size += size;
    return b->data + b->size - size;
}

static inline void buffer_append(buffer *b, const void *data, size_t size)
{
    void *end = buffer_extend(b, size);
    if (end && size) {
        memcpy(end, data, size);
    }
}

static inline void buffer_add(buffer *b, slice text)
{
    buffer_append(b, text.data, text.size);
}

static inline void buffer_add_text(buffer *b, const char *text)
{
    buffer_append(b, text, strlen(text));
}

static inline void buffer_add_byte(buffer *b, char byte)
{
    buffer_append(b, &byte, 1);
}

/* In decimal. */
void buffer_add_number(buffer *b, uint64_t number);

void buffer_printf(buffer *b, const char *format, ...) __attribute__((format(printf, 2, 3)));

static inline void buffer_clear(buffer *b)
{
    b->size = 0;
    b->failed = false;
}

static inline slice buffer_slice(const buffer *b)
{
    return (slice){b->data, b->size};
}

/* The bytes as a terminated string, which holds until the buffer changes. */
static inline const char *buffer_text(buffer *b)
{
    if (!buffer_reserve(b, 1)) {
        return "";
    }
    b->data[b->size] = '\0';
    return b->data;
}

static inline void buffer_set(buffer *b, slice text)
{
    buffer_clear(b);
    buffer_add(b, text);
}

static inline void buffer_put_varint(buffer *b, uint64_t value)
{
    for (; value >= 0x80; value >>= 7) {
        buffer_append(b, &(uint8_t){(uint8_t)(value | 0x80)}, 1);
    }
    buffer_append(b, &(uint8_t){(uint8_t)value}, 1);
}

static inline void buffer_put_slice(buffer *b, slice text)
{
    buffer_put_varint(b, text.size);
    buffer_append(b, text.data, text.size);
}

/* Takes fields off the front of a slice. Reading past its end sets `failed` and gives zeros. */
typedef struct cursor {
    slice rest;
    bool failed;
} cursor;

static inline slice cursor_bytes(cursor *c, size_t size)
{
    if (c->failed || size > c->rest.size) {
        c->failed = true;
        return (slice){"", 0};
    }
    slice taken = {c->rest.data, size};
    c->rest = slice_from(c->rest, size);
    return taken;
}

static inline void cursor_copy(cursor *c, void *to, size_t size)
{
    slice taken = cursor_bytes(c, size);
    if (c->failed) {
        memset(to, 0, size);
    } else {
        memcpy(to, taken.data, size);
    }
}

static inline uint64_t cursor_varint(cursor *c)
{
    uint64_t value = 0;
    for (size_t i = 0; i < MIN(c->rest.size, 10); i++) {
        uint8_t byte = (uint8_t)c->rest.data[i];
        value |= (uint64_t)(byte & 0x7f) << 7 * i;
        if (byte < 0x80) {
            c->rest = slice_from(c->rest, i + 1);
            return value;
        }
    }
    c->failed = true;
    return 0;
}

static inline slice cursor_slice(cursor *c)
{
    return cursor_bytes(c, cursor_varint(c));
}
