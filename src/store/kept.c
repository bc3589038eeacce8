#include "store/kept.h"

#include "base/clock.h"
#include "base/fork.h"
#include "base/io.h"
#include "base/threads.h"
#include "store/open.h"

#include <stdio.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

/* Under `mutex`, which is held while the store closes, so that a release waits for that. */
static tw_store *kept;
static uint64_t kept_stamp; /* of the store that was read last, even if it is not kept */
static int64_t kept_until_ns;
static bool has_timer;

static void forget(void)
{
    mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    kept = NULL;
    has_timer = false;
}

FORK_HOOK(.in_child = forget)

/* 0 if there is no catalog. */
static uint64_t stamp_of(const char *folder)
{
    char path[PATH_MAX + sizeof CATALOG_NAME];
    struct stat info;
    snprintf(path, sizeof path, "%s/" CATALOG_NAME, folder);
    return stat(path, &info) == 0 ? mix64(io_stamp(&info) ^ mix64(info.st_ino) ^ info.st_dev) : 0;
}

__attribute__((destructor)) void kept_store_release(void)
{
    pthread_mutex_lock(&mutex);
    tw_store_close(kept);
    kept = NULL;
    pthread_mutex_unlock(&mutex);
}

static void *close_in_time(void *unused)
{
    pthread_mutex_lock(&mutex);
    for (int64_t left_ns = 0; (left_ns = kept_until_ns - monotonic_ns()) > 0;) {
        pthread_mutex_unlock(&mutex);
        sleep_ns(left_ns);
        pthread_mutex_lock(&mutex);
    }
    tw_store_close(kept);
    kept = NULL;
    has_timer = false;
    pthread_mutex_unlock(&mutex);
    return NULL;
}

tw_status kept_store_open(const char *folder, tw_store **store, uint64_t *stamp, tw_error *error)
{
    char address[PATH_MAX];
    TRY(store_choose_address(folder, address, error));
    *stamp = stamp_of(address);
    pthread_mutex_lock(&mutex);
    bool fits = kept && *stamp == kept_stamp && stamp_of(kept->folder) == kept_stamp;
    *store = fits ? kept : NULL;
    if (!fits) {
        tw_store_close(kept);
    }
    kept = NULL;
    pthread_mutex_unlock(&mutex);
    return fits ? TW_OK : tw_store_open(folder, NULL, store, error);
}

void kept_store_close(tw_store *store, uint64_t stamp)
{
    if (!store || !stamp || store->fork_generation != fork_generation()) {
        tw_store_close(store);
        return;
    }
    pthread_mutex_lock(&mutex);
    int64_t now_ns = monotonic_ns();
    bool is_repeated = stamp == kept_stamp && now_ns < kept_until_ns;
    pthread_t timer;
    if (is_repeated && !has_timer && thread_start(&timer, close_in_time, NULL, NULL) == TW_OK) {
        pthread_detach(timer);
        has_timer = true;
    }
    if (!kept) {
        kept_stamp = stamp;
        kept_until_ns = now_ns + KEPT_STORE_NS;
    }
    if (!kept && is_repeated && has_timer) {
        kept = store;
        store = NULL;
    }
    pthread_mutex_unlock(&mutex);
    tw_store_close(store);
}
