/* A header as the safetensors library and we write it: with no white space, no escapes in names,
 * and each tensor's three fields in their usual order. Scanning that form takes a tenth of the time
 * that the JSON library does. Any other text, right or wrong, is left to the library. */
#include "tensors/header.h"

#include "base/text.h"

#define DIGITS_MAX 18

static bool scan_string(slice *rest, slice *text)
{
    if (!text_skip(rest, "\"")) {
        return false;
    }
    bool is_ascii = true;
    size_t size = 0;
    for (; size < rest->size && rest->data[size] != '"'; size++) {
        uint8_t byte = (uint8_t)rest->data[size];
        if (byte < ' ' || byte == '\\') {
            return false;
        }
        is_ascii &= byte < 0x80;
    }
    *text = (slice){rest->data, size};
    *rest = slice_from(*rest, size);
    return text_skip(rest, "\"") && (is_ascii || text_is_utf8(*text));
}

static bool scan_number(slice *rest, int64_t *number)
{
    size_t size = 0;
    *number = 0;
    for (; size < MIN(rest->size, DIGITS_MAX) && rest->data[size] >= '0' && rest->data[size] <= '9';
         size++) {
        *number = *number * 10 + (rest->data[size] - '0');
    }
    bool is_plain = size == 1 || (size > 1 && rest->data[0] != '0');
    *rest = slice_from(*rest, size);
    return is_plain;
}

/* What follows a '['. */
static bool scan_numbers(slice *rest, int64_t *numbers, uint32_t most, uint32_t *count)
{
    for (*count = 0; !text_skip(rest, "]"); ++*count) {
        if (*count == most || (*count > 0 && !text_skip(rest, ",")) ||
            !scan_number(rest, &numbers[*count])) {
            return false;
        }
    }
    return true;
}

static bool scan_entry(slice *rest, slice name, file_header *h)
{
    slice code;
    int64_t shape[TW_TENSOR_RANK_MAX];
    int64_t offsets[2];
    uint32_t rank = 0;
    uint32_t offset_count = 0;
    if (!text_skip(rest, "{\"dtype\":") || !scan_string(rest, &code) ||
        !text_skip(rest, ",\"shape\":[") || !scan_numbers(rest, shape, TW_TENSOR_RANK_MAX, &rank) ||
        !text_skip(rest, ",\"data_offsets\":[") || !scan_numbers(rest, offsets, 2, &offset_count) ||
        !text_skip(rest, "}") || offset_count != 2 || offsets[0] > offsets[1]) {
        return false;
    }
    header_add_entry(h, name, code, shape, rank, offsets);
    return true;
}

static bool scan_metadata(slice *rest, file_header *h)
{
    json_error_t end;
    if (h->metadata || !slice_starts_with(*rest, slice_of("{"))) {
        return false;
    }
    h->metadata =
        json_loadb(rest->data, rest->size,
                   JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL | JSON_DISABLE_EOF_CHECK, &end);
    if (h->metadata) {
        *rest = slice_from(*rest, (size_t)end.position);
    }
    return h->metadata;
}

bool header_scan(slice text, file_header *h)
{
    if (!text_skip(&text, "{")) {
        return false;
    }
    do {
        slice name;
        if (!scan_string(&text, &name) || !text_skip(&text, ":") ||
            !(slice_is(name, METADATA_KEY) ? scan_metadata(&text, h)
                                           : scan_entry(&text, name, h))) {
            return false;
        }
    } while (text_skip(&text, ","));
    return text_skip(&text, "}") && text_trim(text).size == 0;
}
