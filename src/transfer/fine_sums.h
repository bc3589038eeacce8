/* Finer checksums for the blocks in kept chunks, so that a small part of a block can be verified
 * without reading all of it.
 *
 * The store has one checksum for each block of 64 KiB. The first read of a part of a block sums the
 * whole block on the CPU, and notes the checksum so far after each *step* of 1 KiB. If the last of
 * these *fine sums* is the stored checksum, they all describe sound bytes. A CRC is linear, so two
 * of them give the checksum of the steps between. Each read is then narrowed to the steps that it
 * touches, and the gather verifies those as it does any range. So damage that comes later is found
 * too. Fine sums take 0.4% of the memory of their chunk. */
#pragma once

#include "transfer/route.h"

/* Both take any range that has trimmed ends. Threads may call them at the same time. */
void fine_sums_narrow(const route *via, range *r);
void fine_sums_prefetch(const route *via, const range *r);
