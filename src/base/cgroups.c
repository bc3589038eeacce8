#include "base/cgroups.h"

#include "base/threads.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define CORE 1000

typedef uint64_t limit_fn(const char *folder);

/* 0 for a missing file, and for what stands for no limit: "max" or -1. */
static uint64_t read_number(const char *folder, const char *name, bool second)
{
    char path[3 * PATH_MAX];
    char text[64] = "";
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (!file) {
        return 0;
    }
    bool is_read = fgets(text, sizeof text, file);
    fclose(file);
    long long number = is_read ? strtoll(text + (second ? strcspn(text, " ") : 0), NULL, 10) : 0;
    return (uint64_t)MAX(number, 0);
}

static uint64_t read_memory(const char *folder)
{
    return read_number(folder, "memory.max", false);
}

static uint64_t read_memory_version1(const char *folder)
{
    return read_number(folder, "memory.limit_in_bytes", false);
}

static uint64_t read_cpu(const char *folder)
{
    uint64_t period = read_number(folder, "cpu.max", true);
    return period ? CORE * read_number(folder, "cpu.max", false) / period : 0;
}

static uint64_t read_cpu_version1(const char *folder)
{
    uint64_t period = read_number(folder, "cpu.cfs_period_us", false);
    return period ? CORE * read_number(folder, "cpu.cfs_quota_us", false) / period : 0;
}

static const struct {
    const char *controller;
    limit_fn *read;
    limit_fn *read_version1;
} resources[] = {
    [CGROUP_MEMORY] = {"memory", read_memory, read_memory_version1},
    [CGROUP_CPU] = {"cpu", read_cpu, read_cpu_version1},
};

/* A container sees its own group at the root, whatever path the list gives; climbing to the root
 * covers that too. Slurm gives each task a group, below those that the host's tasks share. */
static uint64_t lowest_share(const char *root, char *group, limit_fn *read_limit, local_ranks ranks)
{
    uint64_t lowest = UINT64_MAX;
    for (char *end = group + strlen(group); end; end = strrchr(group, '/')) {
        *end = '\0';
        char folder[2 * PATH_MAX];
        snprintf(folder, sizeof folder, "%s%s", root, group);
        uint64_t limit = read_limit(folder);
        uint64_t sharers = strstr(group, "/task_") ? ranks.in_slurm_task : ranks.on_host;
        lowest = MIN(lowest, limit ? limit / sharers : UINT64_MAX);
    }
    return lowest;
}

/* In a list like "cpu,cpuacct". */
static bool is_listed(const char *name, char *list)
{
    for (const char *item; (item = strsep(&list, ","));) {
        if (strcmp(item, name) == 0) {
            return true;
        }
    }
    return false;
}

uint64_t cgroup_share(cgroup_resource resource, const char *list_path, const char *root,
                      local_ranks ranks)
{
    uint64_t lowest = UINT64_MAX;
    FILE *list = fopen(list_path, "re");
    if (!list) {
        return lowest;
    }
    char version1_root[PATH_MAX];
    snprintf(version1_root, sizeof version1_root, "%s/%s", root, resources[resource].controller);
    for (char line[PATH_MAX]; fgets(line, sizeof line, list);) {
        line[strcspn(line, "\n")] = '\0';
        char *group = line;
        strsep(&group, ":");
        char *controllers = strsep(&group, ":");
        uint64_t limit = UINT64_MAX;
        if (group && !*controllers) {
            limit = lowest_share(root, group, resources[resource].read, ranks);
        } else if (group && is_listed(resources[resource].controller, controllers)) {
            limit = lowest_share(version1_root, group, resources[resource].read_version1, ranks);
        }
        lowest = MIN(lowest, limit);
    }
    fclose(list);
    return lowest;
}

unsigned rank_cores(void)
{
    local_ranks ranks = local_ranks_count();
    uint64_t quota = cgroup_share(CGROUP_CPU, "/proc/self/cgroup", "/sys/fs/cgroup", ranks);
    uint64_t of_host = (uint64_t)sysconf(_SC_NPROCESSORS_ONLN) / ranks.on_host;
    uint64_t of_task = thread_cores() / ranks.in_slurm_task;
    return (unsigned)clamp(MIN(quota / CORE, of_host), 1, MAX(of_task, 1));
}
