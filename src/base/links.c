#include "base/links.h"

#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

tw_status path_check_links(const char *path, tw_error *error)
{
    char copy[PATH_MAX];
    char target[PATH_MAX];
    snprintf(copy, sizeof copy, "%s", path);
    /* With a slash at its end, a link's name stands for its target. */
    for (size_t size = strlen(copy); size > 1 && copy[size - 1] == '/'; size--) {
        copy[size - 1] = '\0';
    }
    for (char *at = copy; access(at, F_OK) != 0 && strcmp(at, ".") != 0 && strcmp(at, "/") != 0;
         at = dirname(at)) {
        ssize_t size = readlink(at, target, sizeof target);
        if (size > 0) {
            return fail(error, TW_IO,
                        "%s is a link to %.*s, which is missing; mount or create that, or remove "
                        "the link",
                        at, (int)size, target);
        }
    }
    return TW_OK;
}
