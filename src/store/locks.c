#include "store/locks.h"

#include "base/io.h"
#include "base/text.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* A signature's offset is 1, the signed byte, the pid namespace's inode, and the pid. */
#define PID_BITS 22
#define SIGNER_BITS (32 + PID_BITS)
#define SIGNATURES(byte) ((uint64_t)1 << 62 | (uint64_t)(byte) << SIGNER_BITS)

tw_status locks_open(int folder_fd, bool write, int *fd, tw_error *error)
{
    int code = io_open_private(folder_fd, LOCKS_NAME, write ? O_RDWR | O_CREAT : O_RDONLY, fd);
    if (code == 0 || (code == ENOENT && !write)) {
        return TW_OK;
    }
    if (code == EACCES && write) {
        return fail(error, TW_DENIED,
                    "cannot open the store's lock file for writing: Permission denied; to share "
                    "the store with a group, its owner can run `chgrp -R GROUP` and `chmod -R "
                    "g+rwX` on it");
    }
    return fail_errno(error, code, "cannot open the store's lock file%s",
                      write ? " for writing" : "");
}

static int lock_set(int fd, int command, short type, uint64_t first, uint64_t count)
{
    /* A count of 0 would mean "to the end". */
    if (fd < 0 || count == 0) {
        return 0;
    }
    struct flock lock = {.l_type = type, .l_start = (off_t)first, .l_len = (off_t)count};
    return TEMP_FAILURE_RETRY(fcntl(fd, command, &lock)) == 0 ? 0 : errno;
}

static uint32_t pid_namespace(void)
{
    struct stat info;
    return stat("/proc/self/ns/pid", &info) == 0 ? (uint32_t)info.st_ino : 0;
}

static void sign(int fd, uint64_t byte)
{
    if (byte == LOCK_OPEN || byte == LOCK_COMPACT) {
        uint64_t signer = (uint64_t)pid_namespace() << PID_BITS | (uint64_t)getpid();
        lock_set(fd, F_OFD_SETLK, F_RDLCK, SIGNATURES(byte) | signer, 1);
    }
}

static lock_holder name_process(pid_t pid)
{
    char path[32];
    buffer command = {0};
    snprintf(path, sizeof path, "/proc/%d/cmdline", pid);
    io_read_file(AT_FDCWD, path, &command);
    for (size_t i = 0; i < command.size; i++) {
        if ((unsigned char)command.data[i] < ' ') {
            command.data[i] = ' ';
        }
    }
    lock_holder holder;
    if (command.size > 1) {
        int length = (int)MIN(command.size - 1, sizeof holder.name - sizeof "process 1234567 ()");
        snprintf(holder.name, sizeof holder.name, "process %d (%.*s)", pid, length, command.data);
    } else {
        snprintf(holder.name, sizeof holder.name, "process %d", pid);
    }
    buffer_free(&command);
    return holder;
}

lock_holder lock_find_holder(int fd, uint64_t byte)
{
    lock_holder holder = {"another process"};
    struct flock lock = {
        .l_type = F_WRLCK, .l_start = (off_t)SIGNATURES(byte), .l_len = (off_t)1 << SIGNER_BITS};
    if (fcntl(fd, F_OFD_GETLK, &lock) != 0 || lock.l_type == F_UNLCK) {
        return holder;
    }
    pid_t pid = (pid_t)(lock.l_start & ((1 << PID_BITS) - 1));
    if ((uint32_t)(lock.l_start >> PID_BITS) == pid_namespace()) {
        return name_process(pid);
    }
    snprintf(holder.name, sizeof holder.name, "process %d of another container", pid);
    return holder;
}

lock_holder lock_find_writer(const char *path)
{
    lock_holder holder = {"another process"};
    struct stat info;
    buffer table = {0};
    /* Asking through a descriptor would not do: closing it drops this process's POSIX locks. */
    if (stat(path, &info) == 0 && io_read_file(AT_FDCWD, "/proc/locks", &table) == 0) {
        /* A line reads "1: POSIX ADVISORY WRITE pid major:minor:inode first last". Some file
         * systems give another device there than `stat` does. */
        char inode[32];
        snprintf(inode, sizeof inode, ":%ju ", (uintmax_t)info.st_ino);
        for (slice rest = buffer_slice(&table); rest.size > 0;) {
            char line[128];
            slice next = text_cut(&rest, '\n');
            snprintf(line, sizeof line, "%.*s", SLICE_ARG(next));
            const char *mode = strstr(line, " WRITE ");
            long pid = mode && strstr(line, inode) ? strtol(mode + strlen(" WRITE "), NULL, 10) : 0;
            if (pid > 0) {
                holder = name_process((pid_t)pid);
            }
        }
    }
    buffer_free(&table);
    return holder;
}

tw_status lock_shared(int fd, uint64_t first, uint64_t count, tw_error *error)
{
    int code = lock_set(fd, F_OFD_SETLK, F_RDLCK, first, count);
    if (code == EAGAIN) {
        return fail(error, TW_DENIED,
                    "`tensorwell check --repair` has the store; wait for it to end in %s",
                    lock_find_holder(fd, LOCK_OPEN).name);
    }
    if (code != 0) {
        return fail_errno(error, code, "cannot lock the store");
    }
    sign(fd, first);
    return TW_OK;
}

tw_status lock_shared_in_turn(int fd, uint64_t byte, tw_error *error)
{
    int code = lock_set(fd, F_OFD_SETLKW, F_RDLCK, byte, 1);
    return code ? fail_errno(error, code, "cannot lock the store") : TW_OK;
}

tw_status lock_exclusive(int fd, uint64_t byte, tw_error *error)
{
    int code = lock_set(fd, F_OFD_SETLKW, F_WRLCK, byte, 1);
    return code ? fail_errno(error, code, "cannot lock the store") : TW_OK;
}

tw_status lock_try_exclusive(int fd, uint64_t byte, bool *taken, tw_error *error)
{
    int code = lock_set(fd, F_OFD_SETLK, F_WRLCK, byte, 1);
    *taken = code == 0;
    if (*taken) {
        sign(fd, byte);
    }
    return *taken || code == EAGAIN ? TW_OK : fail_errno(error, code, "cannot lock the store");
}

void lock_release(int fd, uint64_t first, uint64_t count)
{
    lock_set(fd, F_OFD_SETLK, F_UNLCK, first, count);
}

bool lock_is_held(int fd, uint64_t byte)
{
    struct flock lock = {.l_type = F_WRLCK, .l_start = (off_t)byte, .l_len = 1};
    return fcntl(fd, F_OFD_GETLK, &lock) != 0 || lock.l_type != F_UNLCK;
}
