#include "feed/media/jpeg_scan.h"

#define FIRST_RESTART 0xd0
#define RESTARTS 8

bool huffman_build(huffman_table *table, const uint8_t *counts, const uint8_t *symbols)
{
    memset(table->quick, 0, sizeof table->quick);
    unsigned code = 0;
    unsigned place = 0;
    for (unsigned length = 1; length <= HUFFMAN_CODE_BITS; length++, code *= 2) {
        unsigned count = counts[length - 1];
        /* No code is all ones, so that ones can pad. */
        if (code + count >= 1U << length || place + count > sizeof table->symbols) {
            return false;
        }
        if (length > HUFFMAN_QUICK_BITS) {
            unsigned longer = length - HUFFMAN_QUICK_BITS - 1;
            table->ends[longer] = (code + count) << (HUFFMAN_CODE_BITS - length);
            table->offsets[longer] = (int)place - (int)code;
        }
        for (unsigned i = 0; length <= HUFFMAN_QUICK_BITS && i < count; i++) {
            size_t entries = (size_t)1 << (HUFFMAN_QUICK_BITS - length);
            unsigned short entry = (unsigned short)((unsigned)symbols[place + i] << 8 | length);
            for (size_t k = 0; k < entries; k++) {
                table->quick[(code + i) * entries + k] = entry;
            }
        }
        code += count;
        place += count;
    }
    memcpy(table->symbols, symbols, place);
    return true;
}

bool jpeg_scan_copy(slice *rest, uint8_t *to, buffer *interval_ends)
{
    const uint8_t *at = (const uint8_t *)rest->data;
    const uint8_t *end = at + MIN(rest->size, UINT32_MAX / 8);
    size_t size = 0;
    buffer_clear(interval_ends);
    for (const uint8_t *mark; (mark = memchr(at, 0xff, (size_t)(end - at))); at = mark + 2) {
        memcpy(to + size, at, (size_t)(mark - at));
        size += (size_t)(mark - at);
        while (mark + 1 < end && mark[1] == 0xff) {
            mark++;
        }
        if (mark + 1 == end) {
            return false;
        }
        if (mark[1] == 0) {
            to[size++] = 0xff;
            continue;
        }
        size_t turn = BUFFER_COUNT(*interval_ends, uint32_t) % RESTARTS;
        buffer_append(interval_ends, &(uint32_t){(uint32_t)(8 * size)}, sizeof(uint32_t));
        if (mark[1] != FIRST_RESTART + turn) {
            *rest = slice_from(*rest, (size_t)((const char *)mark - rest->data));
            return mark[1] / RESTARTS != FIRST_RESTART / RESTARTS && !interval_ends->failed;
        }
    }
    return false;
}
