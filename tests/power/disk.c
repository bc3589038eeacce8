#include "disk.h"

#include "base/io.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#define SECTOR_BYTES 512
#define INTERPOSED __attribute__((visibility("default")))

#define FOLDERS_MAX 64
#define PATH_BYTES 128

/* Those under LIVE that have been seen, parents first. */
static char folders[FOLDERS_MAX][PATH_BYTES];
static size_t folder_count;

typedef struct name {
    char text[64];
    size_t folder;
    ino_t inode;
    bool is_folder;
    char target[PATH_BYTES]; /* of a link */
} name;

typedef enum call_kind {
    CALL_NONE, /* it changes only names, which each moment lists */
    CALL_WRITE,
    CALL_RESIZE,
    CALL_SYNC,
    CALL_FAILED_SYNC,
} call_kind;

/* A call, and how things stood before it. */
typedef struct moment {
    size_t time;
    buffer names;
    call_kind kind;
    ino_t inode;
    uint64_t offset;
    buffer bytes;
} moment;

typedef struct file {
    ino_t inode;
    buffer durable;
    buffer unsynced; /* the numbers of moments, as size_t */
} file;

disk_faults disk_fault;
size_t disk_time;

static bool recording;
static buffer moments;
static ino_t folder_inodes[FOLDERS_MAX];

/* While it replays. */
static size_t now;
static buffer files;
static buffer durable_names;

#define EACH(type, item, list)                                                                     \
    for (__typeof__(type) *(item) = BUFFER_ITEMS(list, type);                                      \
         (item) && (item) < BUFFER_ITEMS(list, type) + BUFFER_COUNT(list, type); (item)++)

/* ---- Recording ---- */

static void note_folder(const name *n)
{
    char path[2 * PATH_BYTES];
    snprintf(path, sizeof path, "%s/%s", folders[n->folder], n->text);
    for (size_t i = 0; i < folder_count; i++) {
        if (strcmp(folders[i], path) == 0) {
            return;
        }
    }
    if (folder_count == FOLDERS_MAX || strlen(path) >= PATH_BYTES) {
        abort();
    }
    memcpy(folders[folder_count++], path, PATH_BYTES);
}

/* SQLite maps its index of the WAL, and builds it anew after a restart. */
static void list_names(buffer *names)
{
    for (size_t i = 0; i < folder_count; i++) {
        char path[2 * PATH_BYTES];
        snprintf(path, sizeof path, LIVE "%.127s", folders[i]);
        DIR *folder = opendir(path);
        for (const struct dirent *d = NULL; folder && (d = readdir(folder));) {
            name found = {.folder = i, .inode = d->d_ino, .is_folder = d->d_type == DT_DIR};
            snprintf(found.text, sizeof found.text, "%.63s", d->d_name);
            if (strcmp(d->d_name, ".") == 0) {
                folder_inodes[i] = d->d_ino;
            } else if (strcmp(d->d_name, "..") != 0 && !strstr(d->d_name, "-shm")) {
                if (found.is_folder) {
                    note_folder(&found);
                } else if (d->d_type == DT_LNK &&
                           readlinkat(dirfd(folder), d->d_name, found.target, PATH_BYTES - 1) < 0) {
                    abort();
                }
                buffer_append(names, &found, sizeof found);
            }
        }
        if (folder) {
            closedir(folder);
        }
    }
}

static bool is_ignored(int fd)
{
    char link[32];
    char path[PATH_MAX] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    return disk_fault.ignored_syncs && readlink(link, path, sizeof path - 1) > 0 &&
           fnmatch(disk_fault.ignored_syncs, path, 0) == 0;
}

/* Returns whether the call may go ahead. `bytes.data` is NULL for zeros. */
static bool record(call_kind kind, int fd, off_t offset, slice bytes)
{
    if (!recording) {
        return true;
    }
    bool fails = disk_fault.calls_left > 0 && --disk_fault.calls_left == 0;
    disk_fault.dead |= fails && disk_fault.code == 0;
    struct stat info = {0};
    fstat(fd, &info);
    moment m = {disk_time, .kind = kind, .inode = info.st_ino, .offset = (uint64_t)offset};
    if (kind == CALL_SYNC && is_ignored(fd)) {
        m.kind = CALL_NONE;
    } else if (fails && !disk_fault.dead) {
        m.kind = kind == CALL_SYNC ? CALL_FAILED_SYNC : kind == CALL_WRITE ? kind : CALL_NONE;
        bytes.size = 0;
    }
    if (!disk_fault.dead) {
        list_names(&m.names);
        char *copy = buffer_extend(&m.bytes, bytes.size);
        bytes.data ? memcpy(copy, bytes.data, bytes.size) : memset(copy, 0, bytes.size);
        buffer_append(&moments, &m, sizeof m);
    }
    errno = disk_fault.dead ? EIO : disk_fault.code;
    return !fails && !disk_fault.dead;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
INTERPOSED ssize_t pwrite64(int fd, const void *data, size_t size, off_t offset)
{
    return record(CALL_WRITE, fd, offset, (slice){data, size})
               ? syscall(SYS_pwrite64, fd, data, size, offset)
               : -1;
}

INTERPOSED int ftruncate64(int fd, off_t size)
{
    return record(CALL_RESIZE, fd, size, (slice){0}) ? (int)syscall(SYS_ftruncate, fd, size) : -1;
}

INTERPOSED int fallocate(int fd, int mode, off_t offset, off_t size)
{
    /* This only sets blocks aside, so no file reads differently afterwards. */
    if (mode == FALLOC_FL_KEEP_SIZE) {
        return (int)syscall(SYS_fallocate, fd, mode, offset, size);
    }
    slice zeros = {NULL, mode & FALLOC_FL_PUNCH_HOLE ? (size_t)size : 0};
    return record(CALL_WRITE, fd, offset, zeros)
               ? (int)syscall(SYS_fallocate, fd, mode, offset, size)
               : -1;
}

INTERPOSED int fsync(int fd)
{
    return record(CALL_SYNC, fd, 0, (slice){0}) ? 0 : -1;
}

INTERPOSED int unlinkat(int folder, const char *path, int flags)
{
    return record(CALL_NONE, -1, 0, (slice){0}) ? (int)syscall(SYS_unlinkat, folder, path, flags)
                                                : -1;
}

INTERPOSED int renameat(int from_folder, const char *from, int to_folder, const char *to)
{
    return record(CALL_NONE, -1, 0, (slice){0}) ? renameat2(from_folder, from, to_folder, to, 0)
                                                : -1;
}

INTERPOSED int symlinkat(const char *target, int folder, const char *path)
{
    return record(CALL_NONE, -1, 0, (slice){0}) ? (int)syscall(SYS_symlinkat, target, folder, path)
                                                : -1;
}

INTERPOSED int unlink(const char *path)
{
    return unlinkat(AT_FDCWD, path, 0);
}

INTERPOSED __typeof__(pwrite) pwrite __attribute__((alias("pwrite64")));
INTERPOSED __typeof__(ftruncate) ftruncate __attribute__((alias("ftruncate64")));
INTERPOSED __typeof__(fdatasync) fdatasync __attribute__((alias("fsync")));
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *place)
{
    return remove(path);
}

void remove_tree(const char *folder)
{
    nftw(folder, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

void disk_start(void)
{
    EACH (moment, m, moments) {
        buffer_free(&m->names);
        buffer_free(&m->bytes);
    }
    EACH (file, f, files) {
        buffer_free(&f->durable);
        buffer_free(&f->unsynced);
    }
    moments.size = files.size = durable_names.size = now = 0;
    folder_count = 1;
    remove_tree(LIVE);
    io_make_folders(LIVE FILES_FOLDER);
    list_names(&durable_names);
    recording = true;
}

void disk_stop(void)
{
    record(CALL_NONE, -1, 0, (slice){0});
    recording = false;
}

/* ---- Replaying ---- */

static moment *moment_at(size_t number)
{
    return &BUFFER_ITEMS(moments, moment)[number];
}

static file *file_of(ino_t inode)
{
    EACH (file, f, files) {
        if (f->inode == inode) {
            return f;
        }
    }
    buffer_append(&files, &(file){inode}, sizeof(file));
    return BUFFER_ITEMS(files, file) + BUFFER_COUNT(files, file) - 1;
}

static void resize(buffer *bytes, size_t size)
{
    size_t more = size - MIN(size, bytes->size);
    memset(buffer_extend(bytes, more), 0, more);
    bytes->size = size;
}

typedef enum fate {
    KEPT,
    DROPPED,
    TORN,
    MIXED, /* one of the above, for each write */
} fate;

static void apply(const file *f, buffer *bytes, fate all, uint64_t *random)
{
    EACH (size_t, number, f->unsynced) {
        const moment *m = moment_at(*number);
        fate own = all == MIXED ? (fate)draw(random, MIXED) : all;
        if (m->kind == CALL_RESIZE && own == KEPT) {
            resize(bytes, m->offset);
        }
        for (size_t at = 0, size = 0; own != DROPPED && at < m->bytes.size; at += size) {
            size = MIN(m->bytes.size - at, SECTOR_BYTES - (m->offset + at) % SECTOR_BYTES);
            if (own == KEPT || draw(random, 2)) {
                resize(bytes, MAX(bytes->size, m->offset + at + size));
                memcpy(bytes->data + m->offset + at, m->bytes.data + at, size);
            }
        }
    }
}

static void sync_names(const moment *m, size_t folder)
{
    buffer kept = {0};
    EACH (name, n, durable_names) {
        buffer_append(&kept, n, n->folder != folder ? sizeof *n : 0);
    }
    EACH (name, n, m->names) {
        buffer_append(&kept, n, n->folder == folder ? sizeof *n : 0);
    }
    buffer_free(&durable_names);
    durable_names = kept;
}

/* After a failed sync Linux takes the pages for clean, so no later sync writes them. */
static void take_effect(size_t number, uint64_t *random)
{
    const moment *m = moment_at(number);
    file *f = file_of(m->inode);
    if (m->kind == CALL_WRITE || m->kind == CALL_RESIZE) {
        buffer_append(&f->unsynced, &number, sizeof number);
    } else if (m->kind != CALL_NONE) {
        apply(f, &f->durable, m->kind == CALL_SYNC ? KEPT : MIXED, random);
        buffer_clear(&f->unsynced);
    }
    for (size_t i = 0; m->kind == CALL_SYNC && i < folder_count; i++) {
        if (folder_inodes[i] == m->inode) {
            sync_names(m, i);
        }
    }
}

bool disk_advance(size_t *time, uint64_t *random)
{
    if (now == BUFFER_COUNT(moments, moment)) {
        return false;
    }
    if (now > 0) {
        take_effect(now - 1, random);
    }
    *time = moment_at(now++)->time;
    return true;
}

static const name *find_name(const buffer *names, const name *like)
{
    EACH (name, n, *names) {
        if (n->folder == like->folder && strcmp(n->text, like->text) == 0) {
            return n;
        }
    }
    return NULL;
}

/* A link that leads into LIVE leads into the image instead. */
static void write_link(const char *root, const char *target, const char *path)
{
    char moved[2 * PATH_BYTES];
    const char *live = strstr(target, "/" LIVE "/");
    if (live) {
        snprintf(moved, sizeof moved, "%.*s/%s%s", (int)(live - target), target, root,
                 live + sizeof LIVE);
    }
    symlinkat(live ? moved : target, AT_FDCWD, path);
}

/* What lies in a folder that is lost cannot be made, and so is lost too. */
static void write_name(const char *root, const name *n, uint64_t *random)
{
    char path[256];
    snprintf(path, sizeof path, "%s%s/%s", root, folders[n->folder], n->text);
    int fd = -1;
    if (n->is_folder) {
        io_make_folder(AT_FDCWD, path);
    } else if (n->target[0]) {
        write_link(root, n->target, path);
    } else if (io_open(AT_FDCWD, path, O_WRONLY | O_CREAT, &fd) == 0) {
        const file *f = file_of(n->inode);
        buffer bytes = {0};
        buffer_set(&bytes, buffer_slice(&f->durable));
        apply(f, &bytes, (fate)draw(random, MIXED + 1), random);
        io_write(fd, bytes.data, bytes.size, 0);
        buffer_free(&bytes);
    }
    io_close(&fd);
}

void disk_write_image(const char *folder, uint64_t *random)
{
    const buffer *current = &moment_at(now - 1)->names;
    remove_tree(folder);
    io_make_folder(AT_FDCWD, folder);
    for (size_t i = 0; i < folder_count; i++) {
        EACH (name, n, *current) {
            const name *chosen = draw(random, 2) ? n : find_name(&durable_names, n);
            if (n->folder == i && chosen) {
                write_name(folder, chosen, random);
            }
        }
        EACH (name, n, durable_names) {
            if (n->folder == i && !find_name(current, n) && draw(random, 2)) {
                write_name(folder, n, random);
            }
        }
    }
}
