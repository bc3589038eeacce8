/* The commands that move objects in and out: import, export, cat. */
#include "cli/cli.h"
#include "copy/export.h"
#include "copy/import.h"
#include "source/source.h"

#include <unistd.h>

static unpacking unpack;

static int report(const arguments *given, const char *verb, const task *t, double seconds)
{
    uint64_t objects = t->objects;
    uint64_t unchanged = t->unchanged;
    uint64_t problems = t->problems;
    if (given->json) {
        cli_print_json(json_pack("{sI sI sI sI sf}", "objects", (json_int_t)objects, "bytes",
                                 (json_int_t)t->bytes, "unchanged", (json_int_t)unchanged, "failed",
                                 (json_int_t)problems, "seconds", seconds));
    } else {
        char size[SIZE_TEXT_BYTES];
        printf("%" PRIu64 " %s (%s) in %.1f s", objects, verb, cli_size(t->bytes, size), seconds);
        if (unchanged > 0) {
            printf(", %" PRIu64 " unchanged", unchanged);
        }
        if (problems > 0) {
            printf(", %" PRIu64 " failed", problems);
        }
        putchar('\n');
    }
    return problems > 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}

static int run_import(const arguments *given)
{
    tw_error error;
    task *t = progress_start("imported");
    const char *source = given->words[0];
    tw_status status = unpack || source_of(source)->is_remote
                           ? import_listed(source, given->store, given->words[1], unpack, t, &error)
                           : import_files(source, given->store, given->words[1], t, &error);
    double seconds = progress_stop();
    if (status != TW_OK) {
        return cli_fail(&error);
    }
    if (t->objects + t->unchanged + t->problems == 0) {
        cli_note("%s: %s", source,
                 unpack ? "the archives hold no files" : "the folder has no files");
    }
    return report(given, "imported", t, seconds);
}

static void parse_unpack(struct argp_state *state, char *text, const cli_option *o)
{
    if (text && strcmp(text, "folders") != 0) {
        argp_error(state, "expected --unpack or --unpack=folders");
    }
    unpack = text ? UNPACK_INTO_FOLDERS : UNPACK_IN_PLACE;
}

static const cli_option import_options[] = {
    {"unpack", "folders",
     "Import the members of tar and zip archives, such as WebDataset's shards; with =folders, each "
     "archive's into a folder of its name",
     parse_unpack, .value_is_optional = true},
    {0},
};

const command import_command = {
    "import",
    "Copy a folder, an S3 prefix or one file into the store",
    "SOURCE tw://BUCKET/PREFIX/",
    "Each file's key is the prefix and its path in the folder. Links are followed. A second run "
    "copies only what is missing or changed, and deletes nothing.\n\n"
    "Example:\n  tensorwell import ./photos/train tw://photos/train/\n"
    "  tensorwell import --unpack s3://data/shards/ tw://photos/train/",
    2,
    2,
    run_import,
    {import_options},
};

static int run_export(const arguments *given)
{
    tw_error error;
    task *t = progress_start("exported");
    tw_status status = export_files(given->store, given->words[0], given->words[1], t, &error);
    double seconds = progress_stop();
    return status == TW_OK ? report(given, "exported", t, seconds) : cli_fail(&error);
}

const command export_command = {
    "export",
    "Write objects as files in a folder",
    "URL FOLDER",
    "URL is tw://BUCKET/PREFIX/ or s3://BUCKET/PREFIX/. Files of the same names are replaced. "
    "Nothing is written outside the folder.\n\n"
    "Example:\n  tensorwell export tw://photos/train/ ./train",
    2,
    2,
    .run = run_export,
};

static int run_cat(const arguments *given)
{
    tw_error error;
    tw_status status = export_stream(given->store, given->words[0], STDOUT_FILENO, &error);
    return status == TW_OK ? EXIT_SUCCESS : cli_fail(&error);
}

const command cat_command = {
    "cat",
    "Write an object to standard output",
    "URL",
    "URL is tw://BUCKET/KEY or s3://BUCKET/KEY. Each byte of the store is verified before it is "
    "written.\n\n"
    "Example:\n  tensorwell cat tw://photos/train/cat/0193.jpg > 0193.jpg",
    1,
    1,
    .run = run_cat,
};
