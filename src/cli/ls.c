#include "base/text.h"
#include "cli/cli.h"
#include "source/glob.h"
#include "source/source.h"
#include "store/format/url.h"

#define TIME_TEXT_BYTES 24

static bool by_folder;
static bool in_units;

typedef struct printer {
    source_listing listing;
    bool json;
    const char *scheme;
    uint64_t rows;
    time_t time_s;
    char time[TIME_TEXT_BYTES];
    buffer patterns;  /* if the address is a glob */
    size_t stem_size; /* of the glob's start, before its first wildcard */
    uint64_t listed;
    uint64_t objects;
    uint64_t bytes;
} printer;

/* Neighbouring keys were mostly written in the same second, so the latest text is kept. */
static const char *time_text(printer *out, time_t seconds)
{
    struct tm parts;
    if (seconds != out->time_s || !out->time[0]) {
        strftime(out->time, sizeof out->time, "%Y-%m-%dT%H:%M:%SZ", gmtime_r(&seconds, &parts));
        out->time_s = seconds;
    }
    return out->time;
}

/* Rows are printed as they come, so a listing of any length takes no memory. */
static void print_json_row(printer *out, json_t *row)
{
    fputs(out->rows++ ? ",\n  " : "[\n  ", stdout);
    json_dumpf(row, stdout, 0);
    json_decref(row);
}

static void print_bucket(printer *out, slice name, int64_t created_s)
{
    char shown[4 * KEY_MAX_BYTES + 8];
    const char *time = time_text(out, created_s);
    if (out->json) {
        print_json_row(out, json_pack("{ss% ss}", "bucket", name.data, name.size, "created", time));
    } else {
        printf("%s  %s%s/\n", time, out->scheme, text_printable(name, shown, sizeof shown));
    }
}

static tw_status print_row(void *context, const s3_object *o, bool is_folder, tw_error *error)
{
    printer *out = context;
    char shown[4 * KEY_MAX_BYTES + 8];
    char size[SIZE_TEXT_BYTES];
    size_t folder_size = out->listing.prefix_size - out->stem_size;
    if (out->patterns.size > 0 &&
        (o->key.size >= TW_KEY_BYTES ||
         !glob_matches(&out->patterns, slice_from(o->key, MIN(folder_size, o->key.size))))) {
        return TW_OK;
    }
    out->listed++;
    out->objects += !is_folder;
    out->bytes += is_folder ? 0 : o->size;
    if (out->listing.bucket.size == 0) {
        print_bucket(out, o->key, o->modified_s);
    } else if (out->json && !text_is_utf8(o->key)) {
        return fail(error, TW_UNSUPPORTED, "%.*s: JSON has no form for a key that is not UTF-8",
                    SLICE_ARG(o->key));
    } else if (out->json && !is_folder) {
        print_json_row(out,
                       json_pack("{ss% sI ss ss%}", "key", o->key.data, o->key.size, "size",
                                 (json_int_t)o->size, "modified", time_text(out, o->modified_s),
                                 "etag", o->etag.data, o->etag.size));
    } else if (out->json) {
        print_json_row(out, json_pack("{ss%}", "prefix", o->key.data, o->key.size));
    } else {
        if (is_folder) {
            printf("%33s", "folder");
        } else if (in_units) {
            printf("%s %12s", time_text(out, o->modified_s), cli_size(o->size, size));
        } else {
            printf("%s %12" PRIu64, time_text(out, o->modified_s), o->size);
        }
        printf("  %s%.*s/%s\n", out->scheme, SLICE_ARG(out->listing.bucket),
               text_printable(o->key, shown, sizeof shown));
    }
    return TW_OK;
}

/* The server is asked only for the keys that start as the glob does. */
static tw_status list_glob(source_context *with, const char *address, printer *out, tw_error *error)
{
    size_t plain = strcspn(address, GLOB_CHARACTERS "\\");
    const char *rest = (const char *)memrchr(address, '/', plain) + 1;
    buffer prefix = {0};
    buffer glob = {0};
    buffer_append(&prefix, address, plain);
    buffer_printf(&glob, "/%s", rest);
    out->stem_size = (size_t)(address + plain - rest);
    out->listing.by_folder = by_folder && !strchr(rest, '/');
    tw_status status = glob_compile(buffer_text(&glob), &out->patterns, error);
    if (status == TW_OK) {
        status = source_of(address)->list(with, buffer_text(&prefix), &out->listing, error);
    }
    buffer_free(&prefix);
    buffer_free(&glob);
    buffer_free(&out->patterns);
    return status;
}

/* Keys can hold wildcards too, so an address is a glob only if no key starts with it. */
static tw_status list(const char *store, const char *address, printer *out, tw_error *error)
{
    const source_ops *source = source_of(address);
    source_context with = {store};
    TRY(source->list(&with, address, &out->listing, error));
    const char *path = strchr(address + strlen(source->prefix), '/');
    bool is_glob = out->listed == 0 && path && strpbrk(path, GLOB_CHARACTERS) && !source->has_urls;
    return is_glob ? list_glob(&with, address, out, error) : TW_OK;
}

static int run_ls(const arguments *given)
{
    const char *address = given->words[0] ? given->words[0] : "tw://";
    const source_ops *source = source_of(address);
    printer out = {
        {.by_folder = by_folder, .visit = print_row, .context = &out}, given->json, source->prefix};
    tw_error error;
    if (list(given->store, address, &out, &error) != TW_OK) {
        return cli_fail(&error);
    }
    if (given->json) {
        puts(out.rows ? "\n]" : "[]");
    } else if (in_units && out.objects > 0) {
        char size[SIZE_TEXT_BYTES];
        printf("%-20s %12s  %" PRIu64 " %s\n", "total", cli_size(out.bytes, size),
               COUNTED(out.objects, "object", "objects"));
    }
    return EXIT_SUCCESS;
}

static const cli_option ls_options[] = {
    {"folders", NULL, "Show each folder under the prefix as one row", option_flag, &by_folder},
    {"sizes", NULL, "Show sizes in KiB, MiB and so on, and their total", option_flag, &in_units,
     .letter = 'h'},
    {0},
};

const command ls_command = {
    "ls",
    "List the buckets, or every key that starts with a prefix",
    "[URL]",
    "URL is tw://BUCKET/PREFIX or s3://BUCKET/PREFIX; s3:// alone lists S3's buckets. It may be a "
    "glob, such as 'tw://photos/**/*.png'.\n\n"
    "Example:\n  tensorwell ls --folders tw://photos/train/",
    0,
    1,
    run_ls,
    {ls_options},
};
