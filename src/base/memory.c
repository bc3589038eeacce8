#include "base/memory.h"

#include "base/cgroups.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

size_t memory_page_bytes(void)
{
    return (size_t)getpagesize();
}

static uint64_t share_bytes(local_ranks ranks)
{
    uint64_t machine = (uint64_t)sysconf(_SC_PHYS_PAGES) * memory_page_bytes();
    uint64_t cgroup = cgroup_share(CGROUP_MEMORY, "/proc/self/cgroup", "/sys/fs/cgroup", ranks);
    return MIN(machine / ranks.on_host, cgroup);
}

uint64_t memory_limit_bytes(void)
{
    return share_bytes((local_ranks){1, 1});
}

uint64_t memory_default_budget_bytes(void)
{
    return share_bytes(local_ranks_count()) / 2;
}

void *pages_allocate(size_t size)
{
    void *address = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (address == MAP_FAILED) {
        return NULL;
    }
    madvise(address, size, MADV_HUGEPAGE);
    return address;
}

void *pages_grow(void *address, size_t size, size_t new_size)
{
    address = mremap(address, size, new_size, MREMAP_MAYMOVE);
    return address == MAP_FAILED ? NULL : address;
}

void pages_free(void *address, size_t size)
{
    if (address) {
        munmap(address, size);
    }
}

void memory_copy_far(char *to, const char *from, size_t size)
{
    size_t done = 0;
#ifdef __SSE2__
    done = MIN(size, -(uintptr_t)to % sizeof(__m128i));
    memcpy(to, from, done);
    for (; done + sizeof(__m128i) <= size; done += sizeof(__m128i)) {
        _mm_stream_si128((void *)(to + done), _mm_loadu_si128((const void *)(from + done)));
    }
    _mm_sfence();
#endif
    memcpy(to + done, from + done, size - done);
}
