#include "base/links.h"

#include "base/mounts.h"

#include <dirent.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool is_empty_folder(const char *path)
{
    DIR *folder = opendir(path);
    if (!folder) {
        return false;
    }
    size_t count = 0;
    while (count <= 2 && readdir(folder)) {
        count++;
    }
    closedir(folder);
    return count <= 2; /* "." and ".." */
}

static tw_status check_mounted(const char *path, tw_error *error)
{
    char real[PATH_MAX];
    if (realpath(path, real) && mount_is_listed("/etc/fstab", real) &&
        !mount_is_listed("/proc/self/mounts", real) && is_empty_folder(real)) {
        return fail(error, TW_IO,
                    "%s is empty, and the drive that /etc/fstab has for it is not mounted; mount "
                    "it, or make a folder there to go on without it",
                    real);
    }
    return TW_OK;
}

tw_status path_check_links(const char *path, tw_error *error)
{
    char copy[PATH_MAX];
    char target[PATH_MAX];
    snprintf(copy, sizeof copy, "%s", path);
    /* With a slash at its end, a link's name stands for its target. */
    for (size_t size = strlen(copy); size > 1 && copy[size - 1] == '/'; size--) {
        copy[size - 1] = '\0';
    }
    char *at = copy;
    for (; access(at, F_OK) != 0 && strcmp(at, ".") != 0 && strcmp(at, "/") != 0;
         at = dirname(at)) {
        ssize_t size = readlink(at, target, sizeof target);
        if (size > 0) {
            return fail(error, TW_IO,
                        "%s is a link to %.*s, which is missing; mount or create that, or remove "
                        "the link",
                        at, (int)size, target);
        }
    }
    return check_mounted(at, error);
}
