#include "base/text.h"
#include "cli/cli.h"
#include "copy/usage.h"
#include "source/walk.h"

static bool by_folder;

typedef struct printer {
    const char *address;
    json_t *parts; /* NULL unless it prints JSON */
} printer;

static json_t *usage_json(const char *address, const usage *u)
{
    return json_pack("{ss sI sI sI sI}", "url", address, "objects", (json_int_t)u->objects, "bytes",
                     (json_int_t)u->bytes, "versions", (json_int_t)u->versions, "version_bytes",
                     (json_int_t)u->version_bytes);
}

static void print_row(const char *address, const usage *u)
{
    char size[SIZE_TEXT_BYTES];
    printf("%10s %12" PRIu64 " %-7s  %s", cli_size(u->bytes, size),
           COUNTED(u->objects, "object", "objects"), address);
    if (u->versions > 0) {
        printf("  and %s in %" PRIu64 " %s", cli_size(u->version_bytes, size),
               COUNTED(u->versions, "old version", "old versions"));
    }
    putchar('\n');
}

static void print_part(void *context, slice name, const usage *part)
{
    const printer *out = context;
    char address[PATH_MAX + TW_KEY_BYTES];
    char shown[4 * sizeof address];
    snprintf(address, sizeof address, "%s%s%.*s", out->address, walk_separator(out->address),
             SLICE_ARG(name));
    text_printable(slice_of(address), shown, sizeof shown);
    if (out->parts) {
        json_array_append_new(out->parts, usage_json(shown, part));
    } else {
        print_row(shown, part);
    }
}

static int run_du(const arguments *given)
{
    const char *address = given->words[0] ? given->words[0] : "tw://";
    bool in_parts = by_folder || text_matches(slice_of(address), "tw://");
    printer out = {address, given->json && in_parts ? json_array() : NULL};
    usage total;
    tw_error error;
    task *t = progress_start(NULL);
    if (usage_measure(given->store, address, t, in_parts ? print_part : NULL, &out, &total,
                      &error) != TW_OK) {
        json_decref(out.parts);
        return cli_fail(&error);
    }
    char shown[4 * PATH_MAX];
    text_printable(slice_of(address), shown, sizeof shown);
    if (!given->json) {
        print_row(shown, &total);
        return EXIT_SUCCESS;
    }
    json_t *result = usage_json(shown, &total);
    if (out.parts) {
        json_object_set_new(result, "folders", out.parts);
    }
    cli_print_json(result);
    return EXIT_SUCCESS;
}

static const cli_option du_options[] = {
    {"folders", NULL, "Also show each folder directly under URL", option_flag, &by_folder},
    {0},
};

const command du_command = {
    "du",
    "Count the objects and bytes under an address",
    "[URL]",
    "URL is a path, tw://BUCKET/PREFIX, s3://BUCKET/PREFIX or a glob. Without it, each bucket of "
    "the store is shown.\n\nExample:\n  tensorwell du --folders tw://photos/",
    0,
    1,
    run_du,
    {du_options},
};
