#include "store/catalog/fork.h"

#include "base/buffer.h"
#include "base/fork.h"

#include <pthread.h>
#include <sqlite3.h>
#include <sys/stat.h>

#define MARKER_VFS "tensorwell-fork"
#define DEVICE_SHIFT 44 /* Linux's device numbers end below this bit */

static const int static_mutexes[] = {
    SQLITE_MUTEX_STATIC_MAIN, SQLITE_MUTEX_STATIC_VFS1, SQLITE_MUTEX_STATIC_OPEN,
    SQLITE_MUTEX_STATIC_PRNG, SQLITE_MUTEX_STATIC_LRU,  SQLITE_MUTEX_STATIC_PMEM,
    SQLITE_MUTEX_STATIC_MEM,
};

typedef struct file_id {
    dev_t device;
    ino_t inode;
} file_id;

/* Under `mutex`, which a fork holds. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static open_database *open_databases;
static sqlite3_vfs *vfs;
static bool holds_static_mutexes;

/* These change only in a new child, which has one thread. */
static buffer inherited; /* of file_id */
static int (*real_stat)(const char *, struct stat *);
static int (*real_fstat)(int, struct stat *);

/* ---- New records for inherited files ---- */

static int disguise(int result, struct stat *info)
{
    const file_id *files = BUFFER_ITEMS(inherited, file_id);
    for (size_t i = 0; result == 0 && i < BUFFER_COUNT(inherited, file_id); i++) {
        if (files[i].device == info->st_dev && files[i].inode == info->st_ino) {
            info->st_dev ^= (dev_t)fork_generation() << DEVICE_SHIFT;
            break;
        }
    }
    return result;
}

static int stat_for_sqlite(const char *path, struct stat *info)
{
    return disguise(real_stat(path, info), info);
}

static int fstat_for_sqlite(int fd, struct stat *info)
{
    return disguise(real_fstat(fd, info), info);
}

static void disown_databases(void)
{
    for (; open_databases; open_databases = open_databases->next) {
        struct stat info;
        if (stat(open_databases->path, &info) == 0) {
            buffer_append(&inherited, &(file_id){info.st_dev, info.st_ino}, sizeof(file_id));
        }
    }
    if (inherited.size > 0 && !real_stat) {
        real_stat = (int (*)(const char *, struct stat *))vfs->xGetSystemCall(vfs, "stat");
        real_fstat = (int (*)(int, struct stat *))vfs->xGetSystemCall(vfs, "fstat");
        vfs->xSetSystemCall(vfs, "stat", (sqlite3_syscall_ptr)stat_for_sqlite);
        vfs->xSetSystemCall(vfs, "fstat", (sqlite3_syscall_ptr)fstat_for_sqlite);
    }
}

/* ---- Static mutexes ---- */

static sqlite3_mutex *static_mutex(size_t turn)
{
    return sqlite3_mutex_alloc(static_mutexes[turn % COUNT_OF(static_mutexes)]);
}

static void leave_static_mutexes(size_t first, size_t end)
{
    while (first < end) {
        sqlite3_mutex_leave(static_mutex(first++));
    }
}

/* SQLite promises no order among them, so this never waits for one while it holds another. */
static void enter_static_mutexes(void)
{
    for (size_t first = 0;;) {
        sqlite3_mutex_enter(static_mutex(first));
        size_t end = first + COUNT_OF(static_mutexes);
        size_t next = first + 1;
        while (next < end && sqlite3_mutex_try(static_mutex(next)) == SQLITE_OK) {
            next++;
        }
        if (next == end) {
            return;
        }
        leave_static_mutexes(first, next);
        first = next;
    }
}

static void before_fork(void)
{
    pthread_mutex_lock(&mutex);
    if (holds_static_mutexes) {
        enter_static_mutexes();
    }
}

static void after_fork(void)
{
    if (holds_static_mutexes) {
        leave_static_mutexes(0, COUNT_OF(static_mutexes));
    }
    pthread_mutex_unlock(&mutex);
}

static void start_child(void)
{
    disown_databases();
    after_fork();
}

FORK_HOOK(.before = before_fork, .in_parent = after_fork, .in_child = start_child)

/* A process may hold two copies of this library, as Python's package has its own. Only one may take
 * the static mutexes, and it tells the other by registering a name with SQLite. */
static void start_sqlite(void)
{
    static sqlite3_vfs marker;
    vfs = sqlite3_vfs_find("unix");
    if (vfs && !sqlite3_vfs_find(MARKER_VFS)) {
        marker = *vfs;
        marker.zName = MARKER_VFS;
        holds_static_mutexes = sqlite3_vfs_register(&marker, false) == SQLITE_OK;
    }
}

/* ---- Connections ---- */

void database_register(open_database *entry, const char *path)
{
    pthread_mutex_lock(&mutex);
    if (!vfs) {
        start_sqlite();
    }
    *entry = (open_database){path, fork_generation(), open_databases};
    open_databases = entry;
    pthread_mutex_unlock(&mutex);
}

void database_unregister(open_database *entry)
{
    pthread_mutex_lock(&mutex);
    open_database **link = &open_databases;
    while (*link != entry) {
        link = &(*link)->next;
    }
    *link = entry->next;
    pthread_mutex_unlock(&mutex);
}

bool database_is_inherited(const open_database *entry)
{
    return entry->fork_generation != fork_generation();
}
