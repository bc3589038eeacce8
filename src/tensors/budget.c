/* The ranks of a job tell each other what they hold through locks on one empty file. A lock ends
 * with its process, so a rank that is killed leaves nothing behind.
 *
 * The file's offsets are divided among Slurm's jobs, since each job has a memory limit of its own,
 * and a job's part is divided into slots. The first slot's lock lets one rank at a time count and
 * take. Each rank locks the first byte of another slot, and one more byte for each page it holds.
 *
 * A process that has no other ranks beside it, or cannot use the file, counts only its own. */
#include "tensors/budget.h"

#include "base/fork.h"
#include "base/io.h"
#include "base/memory.h"
#include "base/text.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#define JOBS ((uint64_t)1 << 21)
#define SLOTS 512
#define SLOT_BYTES ((off_t)1 << 32)

/* All under `mutex`. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static uint64_t held_bytes;
static int file = -1;
static off_t first_slot;
static off_t own_slot;

/* The child of a fork has neither the snapshots' pages nor the locks. */
static void forget(void)
{
    mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    held_bytes = 0;
    file = -1;
}

FORK_HOOK(.in_child = forget)

static bool set_lock(int command, short type, off_t start, off_t size)
{
    struct flock lock = {.l_type = type, .l_start = start, .l_len = size};
    return file >= 0 && TEMP_FAILURE_RETRY(fcntl(file, command, &lock)) == 0;
}

static void take_slot(void)
{
    char path[64];
    struct stat info;
    snprintf(path, sizeof path, "/dev/shm/tensorwell-snapshots-%u", geteuid());
    if (io_open(AT_FDCWD, path, O_RDWR | O_CREAT | O_NOFOLLOW, &file) == 0 &&
        io_stat(file, &info) == 0 && info.st_uid == geteuid() && fchmod(file, 0600) == 0) {
        const char *job_id = text_variable("SLURM_JOB_ID");
        uint64_t job = 0;
        text_number(slice_of(job_id ? job_id : ""), &job);
        first_slot = (off_t)(job % JOBS) * SLOTS * SLOT_BYTES;
        for (int i = 1; i < SLOTS; i++) {
            own_slot = first_slot + i * SLOT_BYTES;
            if (set_lock(F_OFD_SETLK, F_WRLCK, own_slot, 1)) {
                return;
            }
        }
    }
    io_close(&file);
}

static uint64_t held_by_others(void)
{
    uint64_t pages = 0;
    for (int i = 1; file >= 0 && i < SLOTS; i++) {
        struct flock lock = {.l_type = F_RDLCK, .l_start = first_slot + i * SLOT_BYTES, .l_len = 1};
        if (fcntl(file, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK) {
            pages += (uint64_t)lock.l_len - 1;
        }
    }
    return pages * DIRECT_ALIGN;
}

static void hold(uint64_t bytes)
{
    held_bytes = bytes;
    off_t size = 1 + (off_t)(bytes / DIRECT_ALIGN);
    set_lock(F_OFD_SETLK, F_WRLCK, own_slot, size);
    set_lock(F_OFD_SETLK, F_UNLCK, own_slot + size, SLOT_BYTES - size);
}

tw_status budget_take(uint64_t size, tw_error *error)
{
    /* The two differ where Slurm limits each task's memory. */
    uint64_t ranks = local_ranks_count().on_host;
    uint64_t process_bytes = memory_limit_bytes() / 2;
    uint64_t host_bytes = clamp(memory_default_budget_bytes() * ranks, process_bytes, UINT64_MAX);

    pthread_mutex_lock(&mutex);
    if (ranks > 1 && file < 0) {
        take_slot();
    }
    set_lock(F_OFD_SETLKW, F_WRLCK, first_slot, 1);
    uint64_t own_bytes = held_bytes;
    uint64_t other_bytes = held_by_others();
    bool fits = size <= process_bytes && own_bytes + size <= process_bytes &&
                other_bytes + own_bytes + size <= host_bytes;
    if (fits) {
        hold(own_bytes + size);
    }
    set_lock(F_OFD_SETLK, F_UNLCK, first_slot, 1);
    pthread_mutex_unlock(&mutex);
    if (!fits) {
        return fail(error, TW_NO_MEMORY,
                    "a snapshot of %" PRIu64 " MiB does not fit: snapshots may take half of the "
                    "memory, which is %" PRIu64 " MiB, and this process holds %" PRIu64
                    " MiB and the host's other ranks %" PRIu64
                    " MiB; a save that waits needs no snapshot",
                    size / MIB, process_bytes / MIB, own_bytes / MIB, other_bytes / MIB);
    }
    return TW_OK;
}

void budget_give_back(uint64_t size)
{
    pthread_mutex_lock(&mutex);
    hold(held_bytes - size);
    pthread_mutex_unlock(&mutex);
}
