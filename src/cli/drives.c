/* The command for the drives of a local store. */
#include "base/text.h"
#include "cli/cli.h"
#include "store/maintenance/drive_add.h"
#include "store/maintenance/drive_list.h"
#include "store/maintenance/rebalance.h"

static bool lost;

static const char *const states[] = {[DRIVE_ACTIVE] = "active",
                                     [DRIVE_LEAVING] = "leaving",
                                     [DRIVE_FOREIGN] = "foreign",
                                     [DRIVE_MISSING] = "missing"};

static void show(const drive_usage *u, json_t *all)
{
    static char folder[4 * PATH_MAX + 1];
    char sizes[2][SIZE_TEXT_BYTES];
    const char *state = states[u->drive.state];
    text_printable(slice_of(u->folder), folder, sizeof folder);
    if (all) {
        json_array_append_new(all, json_pack("{ss ss sI sI sI}", "folder", folder, "state", state,
                                             "segments", (json_int_t)u->segments, "bytes",
                                             (json_int_t)u->bytes, "free_bytes",
                                             (json_int_t)u->drive.free_bytes));
    } else if (u->drive.state == DRIVE_MISSING) {
        printf("%s  %s, with %" PRIu64 " %s\n", folder, state,
               COUNTED(u->segments, "segment", "segments"));
    } else {
        printf("%s  %s, %s in %" PRIu64 " %s, %s free\n", folder, state,
               cli_size(u->bytes, sizes[0]), COUNTED(u->segments, "segment", "segments"),
               cli_size(u->drive.free_bytes, sizes[1]));
    }
    if (u->drive.state == DRIVE_FOREIGN) {
        cli_note("%s is only read, as the store's folder has been copied or moved; if the original "
                 "is gone, `tensorwell drives add` takes the drive over",
                 folder);
    }
}

static tw_status list(tw_store *store, bool json, tw_error *error)
{
    buffer found = {0};
    tw_status status = store_list_drives(store, &found, error);
    json_t *all = status == TW_OK && json ? json_array() : NULL;
    for (size_t i = 0; status == TW_OK && i < BUFFER_COUNT(found, drive_usage); i++) {
        show(&BUFFER_ITEMS(found, drive_usage)[i], all);
    }
    if (all) {
        cli_print_json(json_pack("{so}", "drives", all));
    }
    buffer_free(&found);
    return status;
}

static tw_status remove_drive(tw_store *store, const char *folder, tw_error *error)
{
    task *t = progress_start(lost ? NULL : "moved");
    tw_status status = store_remove_drive(store, folder, lost, t, error);
    progress_stop();
    if (status == TW_OK && lost && t->objects > 0) {
        cli_say("`tensorwell check --repair` names the objects that were on it");
    }
    return status;
}

static tw_status run_action(const arguments *given, tw_store **store, tw_error *error)
{
    bool adds = strcmp(given->words[0], "add") == 0;
    bool removes = strcmp(given->words[0], "remove") == 0;
    bool lists = strcmp(given->words[0], "list") == 0;
    if (!(adds || removes || lists) || given->word_count != (lists ? 1 : 2) || (lost && !removes)) {
        return fail(error, TW_INVALID, "expected add FOLDER, list, or remove [--lost] FOLDER");
    }
    tw_store_options options = {sizeof options, .write = !lists, .create = adds};
    TRY(tw_store_open(given->store, &options, store, error));
    if (adds) {
        TRY(store_add_drive(*store, given->words[1], error));
    } else if (removes) {
        TRY(remove_drive(*store, given->words[1], error));
    }
    return list(*store, given->json, error);
}

static int run_drives(const arguments *given)
{
    tw_error error;
    tw_store *store = NULL;
    tw_status status = run_action(given, &store, &error);
    tw_store_close(store);
    return status == TW_OK ? EXIT_SUCCESS : cli_fail(&error);
}

static const cli_option drives_options[] = {
    {"lost", NULL, "With remove: give up a missing drive, and the objects on it", option_flag,
     &lost},
    {0},
};

const command drives_command = {
    "drives",
    "Spread the store over several drives",
    "add|remove FOLDER\nlist",
    "New segments go to the drives in proportion to their free space. `remove` first moves a "
    "drive's segments to the others. Both work while the store is in use.\n\n"
    "Example:\n  tensorwell drives add /mnt/nvme1",
    1,
    2,
    run_drives,
    {drives_options},
};
