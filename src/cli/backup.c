/* The command that backs a store up. */
#include "store/maintenance/backup.h"

#include "cli/cli.h"

static tw_status open_and_back_up(const arguments *given, tw_store *stores[2], task *t,
                                  backup_result *result, tw_error *error)
{
    TRY(tw_store_open(given->store, &(tw_store_options){sizeof(tw_store_options), .write = true},
                      &stores[0], error));
    TRY(tw_store_open(given->words[0],
                      &(tw_store_options){sizeof(tw_store_options), .create = true}, &stores[1],
                      error));
    return store_backup(stores[0], stores[1], t, result, error);
}

static int run_backup(const arguments *given)
{
    tw_error error;
    tw_store *stores[2] = {NULL};
    backup_result result = {0};
    task *t = progress_start("copied");
    tw_status status = open_and_back_up(given, stores, t, &result, &error);
    double seconds = progress_stop();
    tw_store_close(stores[0]);
    tw_store_close(stores[1]);
    if (status != TW_OK) {
        return cli_fail(&error);
    }
    char size[SIZE_TEXT_BYTES];
    if (given->json) {
        cli_print_json(json_pack("{sI sI sI sI sb sf}", "objects", (json_int_t)t->objects, "bytes",
                                 (json_int_t)t->bytes, "removed", (json_int_t)result.removed,
                                 "damaged", (json_int_t)t->problems, "incremental",
                                 result.incremental, "seconds", seconds));
    } else {
        printf("%" PRIu64 " copied (%s), %" PRIu64 " removed, in %.1f s\n", (uint64_t)t->objects,
               cli_size(t->bytes, size), result.removed, seconds);
    }
    if (t->problems > 0) {
        cli_say(
            "some objects could not be read. The backup keeps what it had of them, and the next "
            "run tries them again");
    }
    return t->problems > 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}

const command backup_command = {
    "backup",
    "Copy the store as it is at one moment, or what has changed since the last time",
    "DEST",
    "DEST is a folder or s3://BUCKET/PREFIX, and then opens as a store. It gets the objects, "
    "versions, snapshots, settings and access keys, and loses what the store has lost. It is safe "
    "beside writers and compaction.\n\n"
    "Example:\n  tensorwell backup /mnt/spare/backup\n  tensorwell ls --store /mnt/spare/backup",
    1,
    1,
    .run = run_backup,
};
