/* CRC32C, and the algebra that lets parts of one range be summed apart and in any order.
 *
 * A CRC register is a polynomial over GF(2). Feeding it n zero bytes multiplies it by x^(8n). So
 * the register after a whole range is the XOR, over its parts, of each part's own register shifted
 * by the bytes that follow it, where the first part starts from CRC32C_START and the others from 0.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define CRC32C_POLYNOMIAL 0x82f63b78U
#define CRC32C_START 0xffffffffU
#define CRC32C_ONE 0x80000000U /* the polynomial 1 */

/* Feeds bytes to a register, with no inversion before or after. */
uint32_t crc32c_feed(uint32_t state, const void *data, size_t size);

/* The checksum of bytes that come from main memory, as those after them will. A CPU's own
 * prefetcher stops at each page's end. On bytes in its cache this is slower than crc32c. */
uint32_t crc32c_prefetching(const void *data, size_t size);

/* The register after `bytes` zero bytes. */
uint32_t crc32c_shift(uint32_t state, uint64_t bytes);

/* The product of two registers. Multiplying by crc32c_shift(CRC32C_ONE, n) shifts by n bytes. */
uint32_t crc32c_multiply(uint32_t a, uint32_t b);

static inline uint32_t crc32c(const void *data, size_t size)
{
    return ~crc32c_feed(CRC32C_START, data, size);
}

/* The checksum of two runs of bytes, one after the other, from the checksum of each. */
static inline uint32_t crc32c_join(uint32_t first, uint32_t second, uint64_t second_size)
{
    return (first ? crc32c_shift(first, second_size) : 0) ^ second;
}
