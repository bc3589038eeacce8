#include "store/open.h"

#include "base/fork.h"
#include "base/io.h"
#include "base/options.h"
#include "store/local/local.h"
#include "store/shared/backend.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

/* The last two have the same addresses. Opening one reads the marker, which tells them apart. */
static const store_backend *const backends[] = {&local_backend, &shared_backend, &postgres_backend};

tw_status store_choose_address(const char *given, char folder[PATH_MAX], tw_error *error)
{
    const struct {
        const char *base;
        const char *rest;
    } choices[] = {
        {given, ""},
        {getenv("TENSORWELL_STORE"), ""},
        {getenv("XDG_DATA_HOME"), "/tensorwell"},
        {getenv("HOME"), "/.local/share/tensorwell"},
    };
    if (given && !given[0]) {
        return fail(error, TW_INVALID, "the store's folder is an empty string");
    }
    for (size_t i = 0; i < COUNT_OF(choices); i++) {
        const char *base = choices[i].base;
        if (!base || !base[0]) {
            continue;
        }
        if (snprintf(folder, PATH_MAX, "%s%s", base, choices[i].rest) >= PATH_MAX) {
            return fail_errno(error, ENAMETOOLONG, "%s", base);
        }
        return TW_OK;
    }
    return fail(error, TW_INVALID, "no store is named; set TENSORWELL_STORE to a folder");
}

static const store_backend *find_backend(const char *address)
{
    for (size_t i = 0; i < COUNT_OF(backends); i++) {
        if (backends[i]->accepts(address)) {
            return backends[i];
        }
    }
    return NULL;
}

static tw_status open_folder(const char *folder, const tw_store_options *options,
                             store_purpose purpose, tw_store **opened, tw_error *error)
{
    *opened = NULL;
    char address[PATH_MAX];
    TRY(store_choose_address(folder, address, error));
    const store_backend *backend = find_backend(address);
    if (slice_starts_with(slice_of(address), slice_of("postgres")) && strstr(address, "://")) {
        /* The address may hold a password. */
        return fail(error, TW_UNSUPPORTED,
                    "a store with its catalog in PostgreSQL is named by its "
                    "s3://bucket/prefix; see `tensorwell init --help`");
    }
    if (!backend) {
        return fail(error, TW_UNSUPPORTED,
                    "%s: a store must be a local folder, or s3://bucket/prefix", address);
    }
    tw_store *store = malloc(sizeof *store);
    if (!store) {
        return fail_memory(error);
    }
    *store = (tw_store){
        .backend = backend,
        .name = store->folder,
        .folder_fd = -1,
        .locks_fd = -1,
        .writable = options->write || options->create,
        .fork_generation = fork_generation(),
        .segment_bytes = backend->segments->max_bytes,
        .saves = purpose.saves,
        .only_uploads = purpose.only_uploads && backend->segments->remote,
        .is_moving = purpose.is_moving,
        .mutex = PTHREAD_MUTEX_INITIALIZER,
        .commit_done = PTHREAD_COND_INITIALIZER,
    };
    tw_status status = backend->open(store, address, options, error);
    if (status != TW_OK) {
        tw_store_close(store);
        return status;
    }
    *opened = store;
    return TW_OK;
}

tw_status store_open_folder(const char *folder, const tw_store_options *options, tw_store **opened,
                            tw_error *error)
{
    return open_folder(folder, options, (store_purpose){0}, opened, error);
}

tw_status tw_store_open(const char *folder, const tw_store_options *options, tw_store **store,
                        tw_error *error)
{
    return store_open_for(folder, options, (store_purpose){0}, store, error);
}

tw_status store_open_for(const char *folder, const tw_store_options *options, store_purpose purpose,
                         tw_store **store, tw_error *error)
{
    *store = NULL;
    tw_store_options given;
    TRY(options_read(&given, options, error));
    TRY(open_folder(folder, &given, purpose, store, error));
    tw_status status = (*store)->backend->open_catalog(*store, given.create, error);
    if (status != TW_OK) {
        tw_store_close(*store);
        *store = NULL;
    }
    return status;
}

void tw_store_close(tw_store *store)
{
    if (!store) {
        return;
    }
    /* In a child, the handles that were made from it need it still, to learn where they are. */
    if (store->fork_generation != fork_generation()) {
        io_close(&store->locks_fd);
        return;
    }
    store->backend->close(store);
    io_close(&store->locks_fd);
    io_close(&store->folder_fd);
    free(store);
}
