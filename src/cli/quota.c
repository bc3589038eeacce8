/* The command that shows and sets a bucket's quota. */
#include "base/text.h"
#include "cli/cli.h"
#include "store/catalog/ledger.h"
#include "store/write/settings.h"

static tw_status read_usage(catalog *c, slice name, bucket_rules *rules, bucket_totals *totals,
                            tw_error *error)
{
    bucket_info bucket;
    TRY(catalog_bucket(c, name, &bucket, error));
    TRY(ledger_read_rules(c, &bucket, rules, error));
    return ledger_read_totals(c, name, &bucket, totals, error);
}

static tw_status show(tw_store *store, slice bucket, bool json, tw_error *error)
{
    catalog *c = NULL;
    bucket_rules rules = {0};
    bucket_totals totals = {0};
    TRY(store_begin(store, false, &c, error));
    TRY(store_end(store, c, read_usage(c, bucket, &rules, &totals, error), error));
    uint64_t used = totals.bytes + totals.version_bytes;
    char sizes[2][SIZE_TEXT_BYTES];
    if (json) {
        cli_print_json(json_pack("{so sI}", "quota_bytes",
                                 rules.quota ? json_integer((json_int_t)rules.quota) : json_null(),
                                 "used_bytes", (json_int_t)used));
    } else if (rules.quota) {
        printf("%s used of %s\n", cli_size(used, sizes[0]), cli_size(rules.quota, sizes[1]));
    } else {
        printf("%s used, with no quota\n", cli_size(used, sizes[0]));
    }
    return TW_OK;
}

static tw_status set_and_show(const arguments *given, tw_store **store, tw_error *error)
{
    url place;
    TRY(url_parse(given->words[0], &place, error));
    TRY(bucket_name_check(place.bucket, error));
    if (place.key.size > 0) {
        return fail(error, TW_INVALID, "%s: a quota is for a whole bucket; name only that",
                    given->words[0]);
    }
    const char *size = given->word_count > 1 ? given->words[1] : NULL;
    uint64_t bytes = 0;
    if (size && !text_matches(slice_of(size), "none") &&
        (!text_size(size, &bytes) || bytes == 0 || bytes > INT64_MAX)) {
        return fail(error, TW_INVALID, "%s: expected a size above 0 such as 500GiB, or none", size);
    }
    TRY(cli_open_store(given, size != NULL, store, error));
    if (size) {
        TRY(store_set_quota(*store, place.bucket, bytes, error));
    }
    return show(*store, place.bucket, given->json, error);
}

static int run_quota(const arguments *given)
{
    tw_error error;
    tw_store *store = NULL;
    tw_status status = set_and_show(given, &store, &error);
    tw_store_close(store);
    return status == TW_OK ? EXIT_SUCCESS : cli_fail(&error);
}

const command quota_command = {
    "quota",
    "Show or set the most that a bucket may hold",
    "tw://BUCKET [SIZE|none]",
    "Objects and their older versions count. A write that would pass the quota is refused.\n\n"
    "Example:\n  tensorwell quota tw://scratch 500GiB",
    1,
    2,
    .run = run_quota,
};
