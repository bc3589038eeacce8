/* Walks a folder's files in the byte order of their paths, following links. */
#pragma once

#include "base/base.h"
#include "base/task.h"

#include <limits.h>
#include <sys/stat.h>

#define WALK_DEPTH_MAX 256

typedef struct walk {
    const char *root;

    /* `name` is in `folder_fd`; `path` is from the root, and terminated too. */
    tw_status (*visit)(void *context, int folder_fd, const char *name, slice path, tw_error *error);
    void *context;

    /* With a task, what cannot be walked is a problem and the walk goes on; without, it fails.
     * Devices, pipes and sockets are passed over. */
    task *task;

    /* If not 0, a larger folder is sorted this many entries at a time, to bound memory. */
    size_t sort_limit;

    /* A folder to leave out, or NULL. */
    const struct stat *skip;

    /* If not 0, paths have at most this many parts. */
    unsigned depth;

    /* Gets the path of each folder in the root, which ends in '/'. It may be NULL. */
    void (*visit_folder)(void *context, slice path);

    /* Gets the path of each folder below the root that has no entry. It may be NULL. */
    void (*visit_empty)(void *context, slice path);
} walk;

tw_status walk_folder(const walk *w, int root_fd, tw_error *error);

/* Refuses an address with a scheme that no source has, which would be taken for a path. */
tw_status path_check(const char *address, tw_error *error);

/* Opens the folder that a path names; or for a regular file its folder, and then `*file` is its
 * name there. `folder` is as the user wrote it, and empty for a bare file name. */
tw_status walk_open_root(const char *path, char folder[PATH_MAX], int *fd, const char **file,
                         tw_error *error);

/* Between a root and a path under it, in a message. */
static inline const char *walk_separator(const char *root)
{
    return root[0] && root[strlen(root) - 1] != '/' ? "/" : "";
}
