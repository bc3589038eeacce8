#include "base/clock.h"
#include "base/text.h"
#include "cli/cli.h"
#include "s3/client/listing.h"
#include "store/format/etag.h"
#include "store/read/list.h"

#define TIME_TEXT_BYTES 24
#define CONNECTIONS 16

static bool by_folder;

typedef struct printer {
    bool json;
    const char *scheme;
    slice bucket;
    size_t prefix_size;
    uint64_t rows;
} printer;

static const char *time_text(time_t seconds, char text[TIME_TEXT_BYTES])
{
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

static void print_bucket(printer *out, slice name, int64_t created_s)
{
    char time[TIME_TEXT_BYTES];
    char shown[4 * KEY_MAX_BYTES + 8];
    time_text(created_s, time);
    if (out->json) {
        print_json_row(out, json_pack("{ss% ss}", "bucket", name.data, name.size, "created", time));
    } else {
        printf("%s  %s://%s/\n", time, out->scheme, text_printable(name, shown, sizeof shown));
    }
}

static tw_status print_row(void *context, const s3_object *o, bool is_folder, tw_error *error)
{
    printer *out = context;
    char time[TIME_TEXT_BYTES];
    char shown[4 * KEY_MAX_BYTES + 8];
    if (out->bucket.size == 0) {
        print_bucket(out, o->key, o->modified_s);
    } else if (out->json && !text_is_utf8(o->key)) {
        return fail(error, TW_UNSUPPORTED, "%.*s: JSON has no form for a key that is not UTF-8",
                    SLICE_ARG(o->key));
    } else if (out->json && !is_folder) {
        print_json_row(out,
                       json_pack("{ss% sI ss ss%}", "key", o->key.data, o->key.size, "size",
                                 (json_int_t)o->size, "modified", time_text(o->modified_s, time),
                                 "etag", o->etag.data, o->etag.size));
    } else if (out->json) {
        print_json_row(out, json_pack("{ss%}", "prefix", o->key.data, o->key.size));
    } else {
        if (is_folder) {
            printf("%33s", "folder");
        } else {
            printf("%s %12" PRIu64, time_text(o->modified_s, time), o->size);
        }
        printf("  %s://%.*s/%s\n", out->scheme, SLICE_ARG(out->bucket),
               text_printable(o->key, shown, sizeof shown));
    }
    return TW_OK;
}

static tw_status print_page(void *context, page *p, tw_error *error)
{
    printer *out = context;
    for (const object *o = p->objects; o < p->objects + p->count; o++) {
        slice rest = slice_from(o->key, out->prefix_size);
        const char *slash = by_folder ? memchr(rest.data, '/', rest.size) : NULL;
        if (slash) {
            p->skip = (slice){o->key.data, (size_t)(slash + 1 - o->key.data)};
            return print_row(out, &(s3_object){p->skip}, true, error);
        }
        char tag[ETAG_TEXT_BYTES];
        etag_format(&o->facts.etag, tag);
        s3_object row = {o->key, slice_of(tag), o->size, o->facts.modified_ns / NS_PER_S};
        TRY(print_row(out, &row, false, error));
    }
    return TW_OK;
}

static tw_status print_buckets(tw_store *store, printer *out, tw_error *error)
{
    buffer buckets = {0};
    tw_status status = store_buckets(store, &buckets, error);
    for (size_t i = 0; status == TW_OK && i < BUFFER_COUNT(buckets, bucket_info); i++) {
        const bucket_info *bucket = &BUFFER_ITEMS(buckets, bucket_info)[i];
        if (strcmp(bucket->name, SYSTEM_BUCKET) != 0) {
            print_bucket(out, slice_of(bucket->name), bucket->created_ns / NS_PER_S);
        }
    }
    buffer_free(&buckets);
    return status;
}

static tw_status list_store(const arguments *given, printer *out, tw_error *error)
{
    const char *address = given->words[0];
    bool all_buckets = !address || strcmp(address, "tw://") == 0;
    tw_store *store = NULL;
    url prefix = {0};
    if (!all_buckets) {
        TRY(url_parse(address, &prefix, error));
    }
    TRY(cli_open_store(given, false, &store, error));
    out->bucket = prefix.bucket;
    out->prefix_size = prefix.key.size;
    tw_status status = all_buckets ? print_buckets(store, out, error)
                                   : list_pages(store, prefix, print_page, out, error);
    tw_store_close(store);
    return status;
}

static tw_status list_s3(const char *address, printer *out, tw_error *error)
{
    s3_client *client = NULL;
    slice prefix;
    TRY(s3_open(address, &client, &prefix, error));
    out->bucket = slice_of(client->bucket);
    s3_session *session = NULL;
    tw_status status = session_open(client, CONNECTIONS, (interrupter){0}, &session, error);
    status = status == TW_OK ? s3_list(session, prefix, by_folder, print_row, out, error) : status;
    session_close(session);
    s3_close(client);
    if (status != TW_OK) {
        error_prefix(error, "%s", address);
    }
    return status;
}

static int run_ls(const arguments *given)
{
    const char *address = given->words[0];
    bool remote = address && s3_is_address(address);
    tw_error error;
    printer out = {given->json, remote ? "s3" : "tw"};
    if ((remote ? list_s3(address, &out, &error) : list_store(given, &out, &error)) != TW_OK) {
        return cli_fail(&error);
    }
    if (given->json) {
        puts(out.rows ? "\n]" : "[]");
    }
    return EXIT_SUCCESS;
}

static const cli_option ls_options[] = {
    {"folders", NULL, "Show each folder under the prefix as one row", option_flag, &by_folder},
    {0},
};

const command ls_command = {
    "ls",
    "List the buckets, or every key that starts with a prefix",
    "[URL]",
    "URL is tw://BUCKET/PREFIX or s3://BUCKET/PREFIX; s3:// alone lists S3's buckets.\n\n"
    "Example:\n  tensorwell ls --folders tw://photos/train/",
    0,
    1,
    run_ls,
    {ls_options},
};
