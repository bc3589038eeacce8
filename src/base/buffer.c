#include "base/buffer.h"

#include "base/memory.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

/* From this size on a buffer lies on huge pages. Looking up random samples in a table of millions
 * is otherwise mostly a wait for page walks. */
#define LARGE_BYTES (4 * HUGE_PAGE_BYTES)

static void release(const buffer *b)
{
    if (b->capacity == BUFFER_NOT_OWNED) {
        return;
    }
    if (b->capacity >= LARGE_BYTES) {
        pages_free(b->data, b->capacity);
    } else {
        free(b->data);
    }
}

static char *grow(const buffer *b, size_t capacity)
{
    if (capacity < LARGE_BYTES) {
        return realloc(b->data, capacity);
    }
    if (b->capacity >= LARGE_BYTES) {
        return pages_grow(b->data, b->capacity, capacity);
    }
    char *data = pages_allocate(capacity);
    if (data && b->data) {
        memcpy(data, b->data, b->size);
        release(b);
    }
    return data;
}

bool buffer_reserve(buffer *b, size_t more)
{
    if (b->data && more <= b->capacity - b->size) {
        return true;
    }
    size_t capacity = MAX(b->size + more, b->capacity + b->capacity / 2 + 256);
    capacity = capacity < LARGE_BYTES ? capacity : align_up(capacity, HUGE_PAGE_BYTES);
    char *data = more < SIZE_MAX / 4 ? grow(b, capacity) : NULL;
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
    release(b);
    *b = (buffer){0};
}

void buffer_add_number(buffer *b, uint64_t number)
{
    char digits[20];
    size_t at = sizeof digits;
    do {
        digits[--at] = (char)('0' + number % 10);
        number /= 10;
    } while (number > 0);
    buffer_append(b, digits + at, sizeof digits - at);
}

void buffer_printf(buffer *b, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *text = NULL;
    int size = vasprintf(&text, format, arguments);
    va_end(arguments);
    if (size < 0) {
        b->failed = true;
        return;
    }
    buffer_append(b, text, (size_t)size);
    free(text);
}
