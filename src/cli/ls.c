#include "base/clock.h"
#include "base/text.h"
#include "cli/cli.h"
#include "store/etag.h"
#include "store/list.h"

#include <inttypes.h>
#include <stdlib.h>

#define OPTION_FOLDERS 0x200
#define TIME_TEXT_BYTES 24

static bool by_folder;

typedef struct printer {
    bool json;
    size_t prefix_size;
    uint64_t rows;
} printer;

static const char *time_text(int64_t ns, char text[TIME_TEXT_BYTES])
{
    time_t seconds = ns / NS_PER_S;
    struct tm parts;
    strftime(text, TIME_TEXT_BYTES, "%Y-%m-%dT%H:%M:%SZ", gmtime_r(&seconds, &parts));
    return text;
}

/* Rows are printed as they come, so a listing of any length takes no memory. */
static void print_json_row(printer *out, json_t *row)
{
    fputs(out->rows++ ? ",\n  " : "[\n  ", stdout);
    json_dumpf(row, stdout, 0);
    json_decref(row);
}

/* `o` is NULL for a folder. */
static void print_row(printer *out, slice bucket, slice key, const object *o)
{
    char time[TIME_TEXT_BYTES];
    char tag[ETAG_TEXT_BYTES];
    char shown[4 * KEY_MAX_BYTES + 8];
    if (out->json && o) {
        etag_format(&o->facts.etag, tag);
        print_json_row(out, json_pack("{ss% sI ss ss}", "key", key.data, key.size, "size",
                                      (json_int_t)o->size, "modified",
                                      time_text(o->facts.modified_ns, time), "etag", tag));
    } else if (out->json) {
        print_json_row(out, json_pack("{ss%}", "prefix", key.data, key.size));
    } else {
        if (o) {
            printf("%s %12" PRIu64, time_text(o->facts.modified_ns, time), o->size);
        } else {
            printf("%33s", "folder");
        }
        printf("  tw://%.*s/%s\n", SLICE_ARG(bucket), text_printable(key, shown, sizeof shown));
    }
}

static tw_status print_page(void *context, page *p, tw_error *error)
{
    printer *out = context;
    for (const object *o = p->objects; o < p->objects + p->count; o++) {
        slice rest = slice_from(o->key, out->prefix_size);
        const char *slash = by_folder ? memchr(rest.data, '/', rest.size) : NULL;
        if (slash) {
            p->skip = (slice){o->key.data, (size_t)(slash + 1 - o->key.data)};
            print_row(out, p->bucket, p->skip, NULL);
            break;
        }
        print_row(out, p->bucket, o->key, o);
    }
    return TW_OK;
}

static tw_status print_buckets(tw_store *store, printer *out, tw_error *error)
{
    buffer buckets = {0};
    tw_status status = store_buckets(store, &buckets, error);
    for (size_t i = 0; status == TW_OK && i < BUFFER_COUNT(buckets, bucket_info); i++) {
        const bucket_info *bucket = &BUFFER_ITEMS(buckets, bucket_info)[i];
        if (strcmp(bucket->name, SYSTEM_BUCKET) == 0) {
            continue;
        }
        char time[TIME_TEXT_BYTES];
        time_text(bucket->created_ns, time);
        if (out->json) {
            print_json_row(out, json_pack("{ss ss}", "bucket", bucket->name, "created", time));
        } else {
            printf("%s  tw://%s/\n", time, bucket->name);
        }
    }
    buffer_free(&buckets);
    return status;
}

static int run_ls(const arguments *given)
{
    const char *address = given->words[0];
    bool all_buckets = !address || strcmp(address, "tw://") == 0;
    tw_error error;
    tw_store *store = NULL;
    url prefix = {0};
    if ((!all_buckets && url_parse(address, &prefix, &error) != TW_OK) ||
        cli_open_store(given, false, &store, &error) != TW_OK) {
        return cli_fail(&error);
    }
    printer out = {.json = given->json, .prefix_size = prefix.key.size};
    tw_status status = all_buckets ? print_buckets(store, &out, &error)
                                   : list_pages(store, prefix, print_page, &out, &error);
    tw_store_close(store);
    if (status != TW_OK) {
        return cli_fail(&error);
    }
    if (given->json) {
        puts(out.rows ? "\n]" : "[]");
    }
    return EXIT_SUCCESS;
}

static error_t parse_ls(int key, char *text, struct argp_state *state)
{
    by_folder |= key == OPTION_FOLDERS;
    return key == OPTION_FOLDERS ? 0 : ARGP_ERR_UNKNOWN;
}

static const struct argp_option ls_options[] = {
    {"folders", OPTION_FOLDERS, NULL, 0, "Show each folder under the prefix as one row", 0},
    {0},
};

const command ls_command = {
    "ls",
    "List the buckets, or every key that starts with a prefix",
    "[tw://BUCKET/PREFIX]",
    "Example:\n  tensorwell ls --folders tw://photos/train/",
    0,
    1,
    &(const struct argp){ls_options, .parser = parse_ls},
    run_ls,
};
