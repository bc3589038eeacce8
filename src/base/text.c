#include "base/text.h"

#include <stdio.h>

/* The size of the character that starts a non-empty text, or 0 if none does. The C library's
 * decoders follow the program's locale, which a library must not depend on. */
static size_t character_size(slice text, uint32_t *value)
{
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    const uint8_t *bytes = (const uint8_t *)text.data;
    *value = bytes[0];
    if (bytes[0] < 0x80) {
        return 1;
    }
    size_t size = (size_t)__builtin_clz(~((uint32_t)bytes[0] << 24));
    if (size < 2 || size > 4 || size > text.size) {
        return 0;
    }
    *value &= 0x7fU >> size;
    for (size_t i = 1; i < size; i++) {
        if ((bytes[i] & 0xc0) != 0x80) {
            return 0;
        }
        *value = *value << 6 | (bytes[i] & 0x3f);
    }
    bool surrogate = *value >= 0xd800 && *value <= 0xdfff;
    return *value < least[size] || *value > 0x10ffff || surrogate ? 0 : size;
}

bool text_is_utf8(slice text)
{
    while (text.size > 0) {
        uint32_t value = 0;
        size_t size = character_size(text, &value);
        if (size == 0) {
            return false;
        }
        text = slice_from(text, size);
    }
    return true;
}

const char *text_printable(slice text, char *out, size_t size)
{
    size_t used = 0;
    while (text.size > 0 && used + 4 < size) {
        uint32_t value = 0;
        size_t taken = character_size(text, &value);
        if (taken == 0 || value < 0x20 || (value >= 0x7f && value < 0xa0)) {
            taken = 1;
            used += (size_t)snprintf(out + used, 5, "\\x%02x", (uint8_t)text.data[0]);
        } else {
            memcpy(out + used, text.data, taken);
            used += taken;
        }
        text = slice_from(text, taken);
    }
    out[used] = '\0';
    return out;
}
