/* The commands that work between any two addresses: cp, mv, sync. */
#include "copy/sync.h"

#include "base/text.h"
#include "cli/cli.h"
#include "source/glob.h"

static sync_request request;

/* `planned` is the list for --json, or NULL. */
static void announce(void *planned, const char *source, const char *destination, uint64_t size)
{
    char from[4 * (PATH_MAX + TW_KEY_BYTES)];
    char to[sizeof from];
    const char *action = !source ? "delete" : request.removes_source ? "move" : "copy";
    text_printable(slice_of(source ? source : ""), from, sizeof from);
    text_printable(slice_of(destination), to, sizeof to);
    if (planned) {
        json_array_append_new(planned, json_pack("{ss ss* ss sI}", "action", action, "source",
                                                 source ? from : NULL, "destination", to, "size",
                                                 (json_int_t)size));
    } else {
        printf("would %s %s%s%s\n", action, from, source ? " to " : "", to);
    }
}

static void print_count(uint64_t count, const char *what)
{
    if (count > 0) {
        printf(", %" PRIu64 " %s", count, what);
    }
}

static void report(const task *t, const char *verb, uint64_t removed, double seconds, bool json)
{
    char size[SIZE_TEXT_BYTES];
    if (json) {
        cli_print_json(json_pack("{sI sI sI sI sI sf so*}", "objects", (json_int_t)t->objects,
                                 "bytes", (json_int_t)t->bytes, "unchanged",
                                 (json_int_t)t->unchanged, "removed", (json_int_t)removed, "failed",
                                 (json_int_t)t->problems, "seconds", seconds, "planned",
                                 request.context));
        return;
    }
    printf("%" PRIu64 " %s%s (%s)", (uint64_t)t->objects, request.dry_run ? "would be " : "", verb,
           cli_size(t->bytes, size));
    if (!request.dry_run) {
        printf(" in %.1f s", seconds);
    }
    print_count(t->unchanged, "unchanged");
    print_count(request.deletes_extras ? removed : 0,
                request.dry_run ? "would be deleted" : "deleted");
    print_count(t->problems, "failed");
    putchar('\n');
}

/* Of several sources with one name, a later one would replace the earlier. */
static tw_status check_names(const arguments *given, size_t sources, tw_error *error)
{
    if (sources > 1 && request.recursive) {
        return fail(error, TW_INVALID, "-r takes one folder, whose contents go into DEST");
    }
    json_t *seen = json_object();
    tw_status status = seen ? TW_OK : fail_memory(error);
    for (size_t i = 0; status == TW_OK && sources > 1 && i < sources; i++) {
        const char *name = basename(given->words[i]);
        if (json_object_get(seen, name)) {
            status =
                fail(error, TW_INVALID, "%s: another source has the same name", given->words[i]);
        } else if (strpbrk(given->words[i], "*?")) {
            status = fail(error, TW_INVALID, "%s: a glob must be the only source", given->words[i]);
        }
        json_object_set_new_nocheck(seen, name, json_true());
    }
    json_decref(seen);
    return status;
}

static int run_copies(const arguments *given, const char *verb)
{
    size_t sources = given->word_count - 1;
    request.store = given->store;
    request.destination = given->words[sources];
    request.into_folder |= sources > 1;
    request.announce = announce;
    request.context = given->json && request.dry_run ? json_array() : NULL;
    tw_error error;
    uint64_t removed = 0;
    task *t = progress_start(request.dry_run ? NULL : verb);
    tw_status status = check_names(given, sources, &error);
    for (size_t i = 0; status == TW_OK && i < sources; i++) {
        request.source = given->words[i];
        status = sync_run(&request, t, &removed, &error);
    }
    double seconds = progress_stop();
    if (status != TW_OK) {
        return cli_fail(&error);
    }
    report(t, verb, removed, seconds, given->json);
    return t->problems > 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}

static int run_cp(const arguments *given)
{
    return run_copies(given, "copied");
}

static int run_mv(const arguments *given)
{
    request.removes_source = true;
    return run_copies(given, "moved");
}

static int run_sync(const arguments *given)
{
    request.recursive = request.skips_unchanged = request.into_folder = true;
    return run_copies(given, "copied");
}

static void parse_exclude(struct argp_state *state, char *text, const cli_option *o)
{
    tw_error error;
    if (glob_compile(text, &request.excluded, &error) != TW_OK) {
        argp_error(state, "--exclude: %s", error.message);
    }
}

static const cli_option shared_options[] = {
    {"exclude", "GLOB", "Leave out what matches, as in a .gitignore; it may be repeated",
     .parse = parse_exclude},
    {"dry-run", NULL, "Change nothing, and print what would be done", option_flag,
     &request.dry_run},
    {0},
};
static const option_table shared = {shared_options};

static const cli_option copy_options[] = {
    {"recursive", NULL, "Take all in a folder, and put it into DEST", option_flag,
     &request.recursive, .letter = 'r'},
    {0},
};

static const cli_option sync_options[] = {
    {"delete", NULL, "Then delete from DEST what SOURCE lacks", option_flag,
     &request.deletes_extras},
    {0},
};

const command cp_command = {
    "cp",
    "Copy among folders, the store and S3",
    "SOURCE... DEST",
    "Each is a path, tw://BUCKET/KEY or s3://BUCKET/KEY. SOURCE may also be a glob, or any other "
    "address that a loader reads. Objects keep their headers, metadata and tags.\n\n"
    "Example:\n  tensorwell cp model.safetensors s3://models/llama/\n"
    "  tensorwell cp -r tw://photos/train/ s3://backup/train/",
    2,
    SIZE_MAX,
    run_cp,
    {copy_options, .shared = &shared},
};

const command mv_command = {
    "mv",
    "Copy, and then remove the source",
    "SOURCE... DEST",
    "The addresses are as for cp. An object is removed only once its copy is durable, and only if "
    "it has not changed since.\n\nExample:\n  tensorwell mv -r tw://runs/41/ s3://archive/41/",
    2,
    SIZE_MAX,
    run_mv,
    {copy_options, .shared = &shared},
};

const command sync_command = {
    "sync",
    "Copy what is missing or different",
    "SOURCE DEST",
    "The addresses are as for cp. --delete deletes nothing if SOURCE is empty or cannot be listed, "
    "or if any object could not be copied.\n\nExample:\n  tensorwell sync s3://data/photos/ "
    "tw://photos/",
    2,
    2,
    run_sync,
    {sync_options, .shared = &shared},
};
