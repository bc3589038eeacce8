#include "base/text.h"

#include <ctype.h>
#include <openssl/crypto.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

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

/* Most text is ASCII, which passes in whole words. */
static size_t count_ascii(slice text)
{
    uint64_t words[4];
    size_t at = 0;
    for (; text.size - at >= sizeof words; at += sizeof words) {
        memcpy(words, text.data + at, sizeof words);
        if ((words[0] | words[1] | words[2] | words[3]) & 0x8080808080808080U) {
            break;
        }
    }
    for (; text.size - at >= sizeof *words; at += sizeof *words) {
        memcpy(words, text.data + at, sizeof *words);
        if (*words & 0x8080808080808080U) {
            break;
        }
    }
    while (at < text.size && (uint8_t)text.data[at] < 0x80) {
        at++;
    }
    return at;
}

bool text_is_utf8(slice text)
{
    while (text.size > 0) {
        uint32_t value = 0;
        size_t size =
            (uint8_t)text.data[0] < 0x80 ? count_ascii(text) : character_size(text, &value);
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

slice text_cut(slice *rest, char separator)
{
    const char *found = rest->size ? memchr(rest->data, separator, rest->size) : NULL;
    slice first = {rest->data, found ? (size_t)(found - rest->data) : rest->size};
    if (rest->size > 0) {
        *rest = slice_from(*rest, first.size + (found != NULL));
    }
    return first;
}

bool text_skip(slice *text, const char *prefix)
{
    bool found = slice_starts_with(*text, slice_of(prefix));
    if (found) {
        *text = slice_from(*text, strlen(prefix));
    }
    return found;
}

slice text_trim(slice text)
{
    while (text.size > 0 && isblank((uint8_t)text.data[0])) {
        text = slice_from(text, 1);
    }
    while (text.size > 0 && isblank((uint8_t)text.data[text.size - 1])) {
        text.size--;
    }
    return text;
}

bool text_matches(slice text, const char *other)
{
    return text.size == strlen(other) &&
           (text.size == 0 || strncasecmp(text.data, other, text.size) == 0);
}

bool text_number(slice text, uint64_t *number)
{
    *number = 0;
    for (size_t i = 0; i < text.size; i++) {
        if (!isdigit((uint8_t)text.data[i])) {
            return false;
        }
        uint64_t digit = (uint64_t)(text.data[i] - '0');
        *number = *number > (UINT64_MAX - digit) / 10 ? UINT64_MAX : *number * 10 + digit;
    }
    return text.size > 0;
}

void hex_encode(const void *data, size_t size, char *digits)
{
    for (const uint8_t *byte = data; size > 0; size--, byte++) {
        *digits++ = "0123456789abcdef"[*byte >> 4];
        *digits++ = "0123456789abcdef"[*byte & 15];
    }
}

bool hex_decode(slice digits, void *data, size_t size)
{
    bool sound = digits.size == 2 * size;
    for (size_t i = 0; sound && i < size; i++) {
        int high = OPENSSL_hexchar2int((uint8_t)digits.data[2 * i]);
        int low = OPENSSL_hexchar2int((uint8_t)digits.data[2 * i + 1]);
        sound = high >= 0 && low >= 0;
        ((uint8_t *)data)[i] = (uint8_t)(high * 16 + low);
    }
    return sound;
}

bool text_size(const char *text, uint64_t *bytes)
{
    static const struct {
        const char *name;
        double bytes;
    } units[] = {{"", 1},      {"M", MIB},  {"MiB", MIB},      {"MB", 1e6},         {"G", GIB},
                 {"GiB", GIB}, {"GB", 1e9}, {"T", 1024 * GIB}, {"TiB", 1024 * GIB}, {"TB", 1e12}};
    char *unit = NULL;
    double value = strtod(text, &unit);
    for (size_t i = 0; i < COUNT_OF(units); i++) {
        double size = value * units[i].bytes;
        if (text_matches(slice_of(unit + (*unit == ' ')), units[i].name) && size >= 1 &&
            size < 1e18) {
            *bytes = (uint64_t)size;
            return true;
        }
    }
    return false;
}

uint64_t text_digest(uint64_t digest, slice text)
{
    for (size_t i = 0; i < text.size; i++) {
        digest = mix64(digest + (uint8_t)text.data[i]);
    }
    return mix64(digest + 1);
}

const char *text_variable(const char *name)
{
    const char *value = getenv(name);
    return value && value[0] ? value : NULL;
}

slice uri_decode(slice text, bool plus_is_space, char *out)
{
    size_t size = 0;
    for (size_t i = 0; i < text.size; i++, size++) {
        char c = text.data[i];
        if (c == '%' && i + 2 < text.size &&
            hex_decode((slice){text.data + i + 1, 2}, &out[size], 1)) {
            i += 2;
        } else {
            out[size] = (char)(c == '+' && plus_is_space ? ' ' : c);
        }
    }
    return (slice){out, size};
}
