#include "s3/protocol/window.h"

#include "base/text.h"

#define NUMBERS_BYTES offsetof(window_name, key)

void window_name_encode(const window_name *name, buffer *text)
{
    buffer_clear(text);
    char *digits = buffer_extend(text, 2 * (NUMBERS_BYTES + name->key.size));
    if (digits) {
        hex_encode(name, NUMBERS_BYTES, digits);
        hex_encode(name->key.data, name->key.size, digits + 2 * NUMBERS_BYTES);
    }
}

bool window_name_decode(slice text, buffer *bytes, window_name *name)
{
    buffer_clear(bytes);
    if (text.size / 2 <= NUMBERS_BYTES || !buffer_extend(bytes, text.size / 2) ||
        !hex_decode(text, bytes->data, bytes->size)) {
        return false;
    }
    memcpy(name, bytes->data, NUMBERS_BYTES);
    name->key = slice_from(buffer_slice(bytes), NUMBERS_BYTES);
    return name->size <= UINT64_MAX - name->address;
}
