#include "base/memory.h"

#include <limits.h>
#include <stdio.h>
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

static uint64_t read_limit(const char *root, const char *group, const char *name)
{
    char path[2 * PATH_MAX];
    char text[32] = "";
    snprintf(path, sizeof path, "%s%s/%s", root, group, name);
    FILE *file = fopen(path, "re");
    if (!file) {
        return UINT64_MAX;
    }
    uint64_t limit = fgets(text, sizeof text, file) ? strtoull(text, NULL, 10) : 0;
    fclose(file);
    return limit ? limit : UINT64_MAX; /* the word "max" reads as 0 */
}

/* A container sees its own group at the root, whatever path the list gives; climbing to the root
 * covers that too. Slurm gives each task a group, below those that the host's tasks share. */
static uint64_t lowest_share(const char *root, char *group, const char *name, local_ranks ranks)
{
    uint64_t lowest = UINT64_MAX;
    for (char *end = group + strlen(group); end; end = strrchr(group, '/')) {
        *end = '\0';
        uint64_t limit = read_limit(root, group, name);
        uint64_t sharers = strstr(group, "/task_") ? ranks.in_slurm_task : ranks.on_host;
        lowest = MIN(lowest, limit / sharers);
    }
    return lowest;
}

uint64_t memory_cgroup_share_bytes(const char *list_path, const char *root, local_ranks ranks)
{
    uint64_t lowest = UINT64_MAX;
    FILE *list = fopen(list_path, "re");
    if (!list) {
        return lowest;
    }
    char version1_root[PATH_MAX];
    snprintf(version1_root, sizeof version1_root, "%s/memory", root);
    for (char line[PATH_MAX]; fgets(line, sizeof line, list);) {
        line[strcspn(line, "\n")] = '\0';
        char *version1 = strstr(line, ":memory:");
        uint64_t limit = UINT64_MAX;
        if (strncmp(line, "0::", 3) == 0) {
            limit = lowest_share(root, line + 3, "memory.max", ranks);
        } else if (version1) {
            limit = lowest_share(version1_root, version1 + 8, "memory.limit_in_bytes", ranks);
        }
        lowest = MIN(lowest, limit);
    }
    fclose(list);
    return lowest;
}

static uint64_t share_bytes(local_ranks ranks)
{
    uint64_t machine = (uint64_t)sysconf(_SC_PHYS_PAGES) * memory_page_bytes();
    uint64_t cgroup = memory_cgroup_share_bytes("/proc/self/cgroup", "/sys/fs/cgroup", ranks);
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
