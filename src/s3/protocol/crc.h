/* The CRC that ISA-L lacks, and the algebra of base/crc32c.h for any of S3's three. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Reflected. */
#define CRC32_POLYNOMIAL 0xedb88320U
#define CRC64_POLYNOMIAL 0x9a6c9329ac4bc9b5U

/* CRC-64/NVME of what `crc` covers, followed by these bytes. Start with 0. */
uint64_t crc64_nvme(uint64_t crc, const void *data, size_t size);

/* The checksum of two runs of bytes, one after the other, from the checksum of each. */
uint64_t crc_join(uint64_t polynomial, unsigned bits, uint64_t first, uint64_t second,
                  uint64_t second_size);
