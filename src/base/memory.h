/* Host memory: how much there is, and large buffers of it. */
#pragma once

#include "base/ranks.h"

#define HUGE_PAGE_BYTES (2 * MIB)

size_t memory_page_bytes(void);

/* The machine's memory, or the lowest limit on this process's cgroup and those above it. */
uint64_t memory_limit_bytes(void);

/* What a budget defaults to: half of this rank's share of that memory. */
uint64_t memory_default_budget_bytes(void);

/* Page-aligned memory, on huge pages where the kernel has them. NULL if there is none. */
void *pages_allocate(size_t size);
void *pages_grow(void *address, size_t size, size_t new_size);
void pages_free(void *address, size_t size);

/* A memcpy that leaves the caches alone, for bytes that would be gone from them before their use.
 */
void memory_copy_far(char *to, const char *from, size_t size);
