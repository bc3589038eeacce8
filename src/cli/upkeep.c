/* The commands that look after a store: check, compact. */
#include "cli/cli.h"
#include "store/maintenance/check.h"
#include "store/maintenance/compact.h"
#include "store/maintenance/expire.h"

static bool repair;
static bool discard;

static void say_if_any(uint64_t count, const char *what)
{
    if (count > 0) {
        cli_note("%" PRIu64 " %s", count, what);
    }
}

static int run_check(const arguments *given)
{
    tw_error error;
    check_result result;
    check_mode mode = discard ? CHECK_DISCARD : repair ? CHECK_REPAIR : CHECK_ONLY;
    task *t = progress_start("checked");
    tw_status status = store_check(given->store, mode, t, &result, &error);
    progress_stop();
    if (result.rebuilt) {
        cli_say(
            "the catalog was rebuilt from the segments. They record no deletes, so removed "
            "objects may be back, perhaps in an older version; so may writes that a crash cut "
            "off after their sync. A segment that is missing or cut short may have taken "
            "objects without a trace. Empty buckets, buckets' settings and unfinished uploads are "
            "gone. Snapshots and older versions are kept as far as the old catalog could be read");
    }
    if (status != TW_OK) {
        return cli_fail(&error);
    }
    if (t->problems > 0 && mode == CHECK_ONLY) {
        cli_say("`tensorwell check --repair` moves damaged objects to the quarantine, so that "
                "`tensorwell import` copies them again");
    }
    say_if_any(result.quarantined,
               "in quarantine; `tensorwell check --repair` restores objects whose "
               "bytes come back, and `tensorwell check --discard` gives the others up");
    char size[SIZE_TEXT_BYTES];
    if (given->json) {
        cli_print_json(json_pack("{sI sI sI sI sb sI sI}", "objects", (json_int_t)t->objects,
                                 "bytes", (json_int_t)t->bytes, "damaged", (json_int_t)t->problems,
                                 "removed", (json_int_t)result.removed, "rebuilt", result.rebuilt,
                                 "restored", (json_int_t)result.restored, "quarantined",
                                 (json_int_t)result.quarantined));
    } else {
        printf("%" PRIu64 " checked (%s), %" PRIu64 " damaged", (uint64_t)t->objects,
               cli_size(t->bytes, size), (uint64_t)t->problems);
        if (mode != CHECK_ONLY) {
            printf(", %" PRIu64 " removed, %" PRIu64 " restored", result.removed, result.restored);
        }
        printf("\n");
    }
    return t->problems > 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}

static const cli_option check_options[] = {
    {"repair", NULL,
     "Rebuild a lost or damaged catalog from the segments, move damaged objects to the "
     "quarantine, and restore those whose bytes are back",
     option_flag, &repair},
    {"discard", NULL,
     "Repair, and then give up all that is in the quarantine. This cannot be undone", option_flag,
     &discard},
    {0},
};

const command check_command = {
    "check",
    "Verify the catalog and every object",
    NULL,
    "It names each damaged key, and exits with 1 if it finds any.\n\nExample:\n  tensorwell check",
    0,
    0,
    run_check,
    {check_options},
};

static int run_compact(const arguments *given)
{
    tw_error error;
    tw_store *store = NULL;
    if (cli_open_store(given, true, &store, &error) != TW_OK) {
        return cli_fail(&error);
    }
    compact_result result = {0};
    expire_result expired = {0};
    task *t = progress_start("moved");
    tw_status status = store_apply_lifecycle(store, time(NULL), t, &expired, &error);
    /* On a full disk, or with a damaged catalog, compaction knows better what to do or to say. */
    if (status == TW_OK || status == TW_NO_SPACE || status == TW_CORRUPT) {
        status = store_compact(store, COMPACT_THOROUGH_PERCENT, t, &result, &error);
    }
    progress_stop();
    tw_store_close(store);
    if (status != TW_OK) {
        return cli_fail(&error);
    }
    say_if_any(expired.removed, "removed by the buckets' lifecycle rules");
    say_if_any(result.segments_in_quarantine,
               "of the segments stay as they are, for bytes in "
               "quarantine; `tensorwell check --discard` gives those up");
    say_if_any(result.segments_without_room, "of the segments cannot be copied, as the disk is too "
                                             "full; stop the other programs that use the store, "
                                             "and run this again to free their space in place");
    char size[SIZE_TEXT_BYTES];
    if (given->json) {
        cli_print_json(json_pack("{sI sI sI sI sI}", "freed_bytes", (json_int_t)result.freed_bytes,
                                 "moved", (json_int_t)t->objects, "segments_removed",
                                 (json_int_t)result.segments_removed, "segments_in_use",
                                 (json_int_t)result.segments_in_use, "damaged",
                                 (json_int_t)t->problems));
    } else {
        printf("%s freed, %" PRIu64 " %s moved, %" PRIu64 " %s removed",
               cli_size(result.freed_bytes, size), COUNTED(t->objects, "object", "objects"),
               COUNTED(result.segments_removed, "segment", "segments"));
        printf(result.segments_in_use ? ", %" PRIu64 " left to their readers and writers\n" : "\n",
               result.segments_in_use);
    }
    return t->problems > 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}

const command compact_command = {
    "compact",
    "Free the space of removed and overwritten objects",
    NULL,
    "It first applies the buckets' lifecycle rules. It is safe beside readers and writers. "
    "Segments that they use wait for the next run.\n\n"
    "Example:\n  tensorwell compact",
    0,
    0,
    .run = run_compact,
};
