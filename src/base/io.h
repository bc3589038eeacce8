/* The seam that file I/O crosses. Tests fail or drop calls here by wrapping the system's functions
 * at link time. Each function retries what was interrupted or cut short, and returns 0 or an errno
 * value; the caller knows the name to put in the message. */
#pragma once

#include "base/buffer.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>

/* A file that is opened for writing is private. */
int io_open(int folder_fd, const char *path, int flags, int *fd);

/* The child of a fork does not get a private descriptor. It would hold the file's locks, and the
 * disk space of a removed file, for as long as it lives. Only io_close may close one. */
int io_open_private(int folder_fd, const char *path, int flags, int *fd);

/* Lets children have it after all. Its locks then last until every process has closed it. */
void io_share_with_children(int fd);

/* Closes `*fd` unless it is -1, and sets it to -1. */
void io_close(int *fd);

/* Reads `size` bytes, or as many as the file has. */
int io_read(int fd, void *data, size_t size, uint64_t offset, size_t *got);

/* Reads `size` bytes; ENODATA if the file ends first. */
int io_read_all(int fd, void *data, size_t size, uint64_t offset);

/* Appends all that a small file or a pipe gives; EFBIG past 64 MiB. */
int io_read_file(int folder_fd, const char *path, buffer *text);

/* Describes what io_read_file returned, with its limit if that is the cause. */
#define fail_read_file(error, code, path)                                                          \
    fail_errno(error, code, "cannot read %s%s", path,                                              \
               (code) == EFBIG ? ", which is over 64 MiB" : "")

/* As io_read_all, but EAGAIN unless the page cache has all of it. */
int io_read_cached(int fd, void *data, size_t size, uint64_t offset);

/* Starts reading a range into the page cache. */
void io_start_read(int fd, uint64_t offset, uint64_t size);

int io_write(int fd, const void *data, size_t size, uint64_t offset);

/* Takes the disk space for a range now, where the file system can. */
int io_allocate(int fd, uint64_t offset, uint64_t size);

/* Gives the disk space of a range back, where the file system can. */
void io_discard(int fd, uint64_t offset, uint64_t size);

/* Of the file system that `fd` is on. */
int io_space(int fd, uint64_t *free_bytes, uint64_t *total_bytes);

int io_stat(int fd, struct stat *info);
int io_sync(int fd);
int io_sync_folder(int folder_fd, const char *path);
int io_sync_file_system(int fd);

/* Starts writeback, so that the sync to come has less to wait for. */
void io_start_sync(int fd, uint64_t offset, uint64_t size);

/* `fd` may be an O_PATH one. The mode stays if the group cannot be set. */
int io_set_group(int fd, gid_t group, mode_t mode);

int io_rename(int folder_fd, const char *from, const char *to);
int io_unlink(int folder_fd, const char *path);
int io_make_folder(int folder_fd, const char *path);

/* Creates a folder and its missing parents. */
int io_make_folders(const char *path);

/* The same, and syncs the whole way to it: whoever made a part of that may have died first. */
int io_make_durable_folders(const char *path);

/* Creates a file with a new, hidden name, which a rename can later put in place. */
#define IO_TEMPORARY_NAME_BYTES 40
int io_open_temporary(int folder_fd, char name[IO_TEMPORARY_NAME_BYTES], int *fd);

/* Creates a file that a kill cannot leave behind, and later gives it such a name. NFS and some
 * other file systems cannot. */
bool io_open_unnamed(int folder_fd, int *fd);
int io_name_temporary(int folder_fd, char name[IO_TEMPORARY_NAME_BYTES], int fd);

/* Turns O_DIRECT on or off. Returns whether it is on: not every file system has it. */
bool io_set_direct(int fd, bool direct);

/* A shared, read-only mapping, which children lack. `offset` is a multiple of the page size. */
int io_map(int fd, uint64_t offset, size_t size, void **address);
void io_unmap(void *address, size_t size);

/* Reads a mapped range into the page cache and the page tables. */
int io_populate(void *address, size_t size);

/* Whether a range is in the page cache, judged from a few pages spread over it. */
bool io_is_mapping_resident(void *address, size_t size);
bool io_is_resident(int fd, uint64_t offset, size_t size);

/* Whether Linux counts three quarters of the range in the page cache, which takes no mapping. False
 * proves nothing: there is no count before Linux 6.5, on an overlay, or of another user's file. */
bool io_counts_as_resident(int fd, uint64_t offset, size_t size);

/* Differs after any change to the file, but for one within the clock tick of the change before. */
uint64_t io_stamp(const struct stat *info);
