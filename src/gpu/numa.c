#include "gpu/numa.h"

#include "base/io.h"
#include "base/scan.h"

#include <ctype.h>
#include <limits.h>
#include <linux/mempolicy.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

#define NODES_MAX 1024

static slice read_fact(const char *devices, const char *pci_bus, const char *name, buffer *text)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s/%s", devices, pci_bus, name);
    for (char *c = path + MIN(strlen(devices), strlen(path)); *c; c++) {
        *c = (char)tolower((uint8_t)*c);
    }
    buffer_clear(text);
    return io_read_file(AT_FDCWD, path, text) == 0 ? trim_spaces(buffer_slice(text)) : slice_of("");
}

/* From a list like "0-31,64-95". */
static void add_cores(slice list, cpu_set_t *cores)
{
    while (list.size > 0) {
        slice range = text_cut(&list, ',');
        uint64_t first = 0;
        uint64_t last = 0;
        if (!text_number(text_cut(&range, '-'), &first)) {
            continue;
        }
        last = text_number(range, &last) ? last : first;
        for (uint64_t core = first; core <= MIN(last, CPU_SETSIZE - 1); core++) {
            CPU_SET(core, cores);
        }
    }
}

numa_node numa_node_of(const char *devices, const char *pci_bus)
{
    buffer text = {0};
    uint64_t number = 0;
    numa_node node = {-1};
    if (text_number(read_fact(devices, pci_bus, "numa_node", &text), &number) &&
        number < NODES_MAX) {
        node.number = (int)number;
        add_cores(read_fact(devices, pci_bus, "local_cpulist", &text), &node.cores);
    }
    buffer_free(&text);
    return node;
}

int numa_move_to(const numa_node *node, unsigned min_cores)
{
    cpu_set_t near = {0};
    sched_getaffinity(0, sizeof near, &near);
    CPU_AND(&near, &near, &node->cores);
    bool suffices = (unsigned)CPU_COUNT(&near) >= MAX(min_cores, 1);
    return suffices && sched_setaffinity(0, sizeof near, &near) == 0 ? node->number : -1;
}

void numa_prefer(const numa_node *node, void *memory, size_t size)
{
    uint64_t nodes[NODES_MAX / 64] = {0};
    if (node->number >= 0) {
        nodes[node->number / 64] = (uint64_t)1 << node->number % 64;
        /* A container may forbid this. Pages then lie next to the thread that touches them. */
        syscall(SYS_mbind, memory, size, MPOL_PREFERRED, nodes, NODES_MAX + 1, 0);
    }
}
