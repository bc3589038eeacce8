#include "source/manifest_cache.h"

#include "base/interrupt.h"
#include "base/io.h"
#include "base/text.h"
#include "s3/cache/folder.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/sendfile.h>
#include <unistd.h>

#define REPLACED ".replaced"
#define LOCK_POLL_NS (20 * NS_PER_MS)
#define UNUSED_MAX_NS (NS_PER_S * 30 * 24 * 3600)

static void remove_unused(int folder_fd)
{
    buffer files = {0};
    cache_list(folder_fd, &files);
    cache_file *all = BUFFER_ITEMS(files, cache_file);
    uint64_t taken_bytes = 0;
    for (size_t i = 0; i < BUFFER_COUNT(files, cache_file); i++) {
        all[i].counts = all[i].used_ns < clock_ns(CLOCK_REALTIME) - UNUSED_MAX_NS ||
                        slice_ends_with(slice_of(all[i].name), slice_of(REPLACED));
        all[i].bytes = all[i].disk_bytes + 1;
        taken_bytes += all[i].counts ? 0 : all[i].bytes;
    }
    cache_evict(folder_fd, &files, 0);
    for (size_t i = 0; i < BUFFER_COUNT(files, cache_file); i++) {
        all[i].counts = !all[i].counts && !strchr(all[i].name, '.');
    }
    cache_evict(folder_fd, &files, cache_default_limit(folder_fd, taken_bytes));
    buffer_free(&files);
}

void manifest_cache_open(manifest_cache *c, const char *folder, uint64_t key)
{
    *c = (manifest_cache){-1, -1};
    snprintf(c->name, sizeof c->name, "%016" PRIx64, key);
    char base[PATH_MAX];
    char path[PATH_MAX + 16];
    if (key != 0 && cache_default_folder(folder, base)) {
        snprintf(path, sizeof path, "%s/manifests", base);
        if (io_make_folders(path) == 0) {
            io_open(AT_FDCWD, path, O_RDONLY | O_DIRECTORY, &c->folder_fd);
        }
    }
}

void manifest_cache_close(manifest_cache *c)
{
    io_close(&c->lock_fd);
    io_close(&c->folder_fd);
}

tw_status manifest_cache_lock(manifest_cache *c, tw_error *error)
{
    char name[sizeof c->name + 8];
    snprintf(name, sizeof name, "%s.lock", c->name);
    if (c->folder_fd < 0 || io_open(c->folder_fd, name, O_RDWR | O_CREAT, &c->lock_fd) != 0) {
        return TW_OK;
    }
    while (flock(c->lock_fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
        c->has_waited = true;
        TRY(interrupt_pause(LOCK_POLL_NS, error));
    }
    cache_touch(c->lock_fd);
    return TW_OK;
}

void manifest_cache_unlock(manifest_cache *c)
{
    io_close(&c->lock_fd);
}

int manifest_cache_find(const manifest_cache *c, bool create)
{
    int fd = -1;
    if (c->folder_fd >= 0 &&
        io_open(c->folder_fd, c->name, O_RDWR | (create ? O_CREAT : 0), &fd) == 0) {
        cache_touch(fd);
        flock(fd, LOCK_SH);
        if (create && lseek(fd, 0, SEEK_END) == 0) {
            remove_unused(c->folder_fd);
        }
    }
    return fd;
}

bool manifest_cache_is_in_use(const manifest_cache *c)
{
    int fd = -1;
    bool used = io_open(c->folder_fd, c->name, O_RDWR, &fd) == 0 &&
                flock(fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    io_close(&fd);
    return used;
}

/* On NFS, removing a file takes it away from the other hosts that have it open. */
void manifest_cache_remove(const manifest_cache *c)
{
    char name[sizeof c->name + 32];
    snprintf(name, sizeof name, "%s.%" PRIx64 REPLACED, c->name,
             (uint64_t)clock_ns(CLOCK_REALTIME));
    if (c->folder_fd >= 0 && io_rename(c->folder_fd, c->name, name) == 0) {
        remove_unused(c->folder_fd);
    }
}

tw_status manifest_cache_new_file(const manifest_cache *c, int *fd, tw_error *error)
{
    const char *folder = text_variable("TMPDIR") ? text_variable("TMPDIR") : "/tmp";
    int folder_fd = -1;
    char name[IO_TEMPORARY_NAME_BYTES];
    if (c->folder_fd >= 0 && io_open_unnamed(c->folder_fd, fd)) {
        return TW_OK;
    }
    int code = io_open(AT_FDCWD, folder, O_PATH | O_DIRECTORY, &folder_fd);
    code = code ? code : io_open_temporary(folder_fd, name, fd);
    if (code == 0) {
        io_unlink(folder_fd, name);
    }
    io_close(&folder_fd);
    return code ? fail_errno(error, code, "cannot create a manifest in %s", folder) : TW_OK;
}

/* For a file system, such as NFS, that has no unnamed files. */
static int copy_in(int folder_fd, char name[IO_TEMPORARY_NAME_BYTES], int fd)
{
    int copy = -1;
    int code = io_open_temporary(folder_fd, name, &copy);
    off_t at = 0;
    for (ssize_t sent = 1; code == 0 && sent != 0;) {
        sent = sendfile(copy, fd, &at, GIB);
        code = sent < 0 ? errno : 0;
    }
    io_close(&copy);
    return code;
}

bool manifest_cache_keep(const manifest_cache *c, int fd)
{
    char name[IO_TEMPORARY_NAME_BYTES];
    if (c->folder_fd < 0) {
        return false;
    }
    manifest_cache_remove(c);
    remove_unused(c->folder_fd);
    bool named =
        io_name_temporary(c->folder_fd, name, fd) == 0 || copy_in(c->folder_fd, name, fd) == 0;
    bool kept = named && io_rename(c->folder_fd, name, c->name) == 0;
    if (!kept) {
        io_unlink(c->folder_fd, name);
    }
    return kept;
}
