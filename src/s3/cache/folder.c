#include "s3/cache/folder.h"

#include "base/clock.h"
#include "base/io.h"
#include "base/text.h"
#include "base/warning.h"

#include <dirent.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>

#define TOUCH_EVERY_S 10

bool cache_default_folder(const char *given, char path[PATH_MAX])
{
    const char *base = given && given[0] ? given : text_variable("TENSORWELL_CACHE_DIR");
    const char *rest = "";
    if (!base) {
        base = text_variable("XDG_CACHE_HOME");
        rest = base ? "/tensorwell" : "/.cache/tensorwell";
        base = base ? base : text_variable("HOME");
    }
    snprintf(path, PATH_MAX, "%s%s", base ? base : "", rest);
    return base;
}

tw_status cache_read_limit(uint64_t *bytes, tw_error *error)
{
    const char *text = text_variable("TENSORWELL_CACHE_SIZE");
    if (*bytes == 0 && text && !text_size(text, bytes)) {
        return fail(error, TW_INVALID,
                    "TENSORWELL_CACHE_SIZE is \"%s\"; expected a size like 200GiB", text);
    }
    return TW_OK;
}

uint64_t cache_default_limit(int folder_fd, uint64_t taken_bytes)
{
    uint64_t free_bytes = 0;
    io_space(folder_fd, &free_bytes, &(uint64_t){0});
    return (free_bytes + taken_bytes) / 2;
}

bool cache_touch(int fd)
{
    struct stat info = {0};
    if (io_stat(fd, &info) == 0 && info.st_mtime + TOUCH_EVERY_S < time(NULL)) {
        futimens(fd, NULL);
    }
    return info.st_nlink > 0;
}

void cache_list(int folder_fd, buffer *files)
{
    struct dirent **entries = NULL;
    int count = scandirat(folder_fd, ".", &entries, NULL, NULL);
    files->failed |= count < 0;
    for (int i = 0; i < count; i++) {
        const char *name = entries[i]->d_name;
        struct stat info;
        cache_file file = {0};
        if (strlen(name) < sizeof file.name &&
            fstatat(folder_fd, name, &info, AT_SYMLINK_NOFOLLOW) == 0) {
            memcpy(file.name, name, strlen(name) + 1);
            file.size = (uint64_t)info.st_size;
            file.disk_bytes = (uint64_t)info.st_blocks * 512;
            file.used_ns = timespec_ns(info.st_mtim);
            buffer_append(files, &file, sizeof file);
        }
        free(entries[i]);
    }
    free(entries);
}

static int compare_files(const void *a, const void *b)
{
    const cache_file *left = a;
    const cache_file *right = b;
    return left->is_mapped != right->is_mapped
               ? left->is_mapped - right->is_mapped
               : (left->used_ns > right->used_ns) - (left->used_ns < right->used_ns);
}

static bool remove_if_idle(int folder_fd, const char *name)
{
    int fd = -1;
    bool removed = io_open(folder_fd, name, O_RDWR, &fd) == 0 &&
                   flock(fd, LOCK_EX | LOCK_NB) == 0 && io_unlink(folder_fd, name) == 0;
    io_close(&fd);
    return removed;
}

uint64_t cache_evict(int folder_fd, buffer *files, uint64_t keep_bytes)
{
    cache_file *all = BUFFER_ITEMS(*files, cache_file);
    size_t count = BUFFER_COUNT(*files, cache_file);
    uint64_t total = 0;
    for (size_t i = 0; i < count; i++) {
        total += all[i].counts ? all[i].bytes : 0;
    }
    if (count > 0) {
        qsort(all, count, sizeof *all, compare_files);
    }
    for (size_t i = 0; i < count && total > keep_bytes; i++) {
        if (all[i].counts && remove_if_idle(folder_fd, all[i].name)) {
            total -= all[i].bytes;
        }
    }
    return total;
}

void cache_warn(const char *folder, int code)
{
    static atomic_bool warned;
    if (!atomic_exchange(&warned, true)) {
        warning_print(
            "cannot write to the cache in %s: %s; what it lacks is downloaded for every read. "
            "Free some space, or keep the cache on another disk (TENSORWELL_CACHE_DIR)",
            folder, strerrordesc_np(code));
    }
}
