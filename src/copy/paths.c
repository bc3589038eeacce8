#include "copy/paths.h"

#include "base/io.h"
#include "base/text.h"

#include <limits.h>
#include <stdlib.h>

/* A path that ends in '/' is sound: it is a folder's marker. */
static bool is_sound_path(const char *path)
{
    for (size_t size = 0; *path; path += size + (path[size] == '/')) {
        size = strcspn(path, "/");
        if (size <= 2 && strspn(path, ".") >= size) {
            return false;
        }
    }
    return true;
}

tw_status path_open_parent(int root_fd, char *path, uint64_t size, bool creates, int *fd,
                           char **name, tw_error *error)
{
    bool is_marker = !path[0] || path[strlen(path) - 1] == '/';
    if (!is_sound_path(path) || (is_marker && size > 0)) {
        return fail(error, TW_INVALID,
                    "the key has an empty, \".\" or \"..\" part, so it is no path in the folder; "
                    "`tensorwell cat` reads it");
    }
    int code = io_open(root_fd, ".", O_PATH | O_DIRECTORY, fd);
    *name = path;
    for (char *slash = NULL; code == 0 && (slash = strchr(*name, '/')); *name = slash + 1) {
        *slash = '\0';
        int parent_fd = *fd;
        const int flags = O_PATH | O_DIRECTORY | O_NOFOLLOW;
        code = io_open(parent_fd, *name, flags, fd);
        if (code == ENOENT && creates) {
            code = io_make_folder(parent_fd, *name);
            code = code == 0 || code == EEXIST ? io_open(parent_fd, *name, flags, fd) : code;
        }
        io_close(&parent_fd);
        if (code == ENOTDIR) {
            return fail(error, TW_INVALID, "\"%s\" must be a folder, but is a file or a link",
                        *name);
        }
    }
    return code ? fail_errno(error, code, "cannot %s its folder", creates ? "make" : "open")
                : TW_OK;
}

tw_status path_resolve(const char *folder, buffer *resolved, tw_error *error)
{
    char so_far[PATH_MAX] = "/";
    if (folder[0] != '/' && !realpath(".", so_far)) {
        return fail_errno(error, errno, "cannot find the working folder");
    }
    for (slice rest = slice_of(folder); rest.size > 0;) {
        slice part = text_cut(&rest, '/');
        buffer next = {0};
        buffer_printf(&next, "%s/%.*s", so_far, SLICE_ARG(part));
        const char *text = buffer_text(&next);
        int code = next.failed ? ENOMEM : realpath(text, so_far) ? 0 : errno;
        /* What is missing has no links, but a ".." after it could lead back to some. */
        if (code == ENOENT && next.size < PATH_MAX && !slice_is(part, "..")) {
            bool adds_nothing = part.size == 0 || slice_is(part, ".");
            size_t doubled = text[1] == '/';
            *(char *)mempcpy(so_far, text + doubled,
                             next.size - doubled - (adds_nothing ? part.size + 1 : 0)) = '\0';
            code = 0;
        }
        buffer_free(&next);
        if (code != 0) {
            return fail_errno(error, code, "%s", folder);
        }
    }
    buffer_printf(resolved, "%s%s", so_far, so_far[1] ? "/" : "");
    return TW_OK;
}
