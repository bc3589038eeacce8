#include "measure/mark/numa.h"

#include "base/io.h"
#include "base/scan.h"

#include <sched.h>
#include <stdio.h>

static slice read_fact(const char *pci_bus, const char *name, buffer *text)
{
    char path[128];
    snprintf(path, sizeof path, "/sys/bus/pci/devices/%s/%s", pci_bus, name);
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

int numa_move_near(const char *pci_bus)
{
    buffer text = {0};
    uint64_t node = 0;
    cpu_set_t near = {0};
    cpu_set_t allowed = {0};
    if (text_number(read_fact(pci_bus, "numa_node", &text), &node)) {
        add_cores(read_fact(pci_bus, "local_cpulist", &text), &near);
    }
    buffer_free(&text);
    sched_getaffinity(0, sizeof allowed, &allowed);
    CPU_AND(&near, &near, &allowed);
    return CPU_COUNT(&near) > 0 && sched_setaffinity(0, sizeof near, &near) == 0 ? (int)node : -1;
}
