/* The command for a bucket's named snapshots. */
#include "base/clock.h"
#include "cli/cli.h"
#include "store/maintenance/history.h"

#define TIME_TEXT_BYTES 32

typedef struct snapshot_request {
    const arguments *given;
    tw_store *store;
    slice bucket;
    slice name;
} snapshot_request;

static const char *format_time(const snapshot_info *s, char text[TIME_TEXT_BYTES])
{
    time_t seconds = (time_t)(s->facts.created_ns / NS_PER_S);
    struct tm parts;
    strftime(text, TIME_TEXT_BYTES, "%FT%TZ", gmtime_r(&seconds, &parts));
    return text;
}

static json_t *describe(const snapshot_info *s)
{
    char time[TIME_TEXT_BYTES];
    return json_pack("{ss ss ss sI sI}", "bucket", s->bucket, "name", s->name, "created",
                     format_time(s, time), "objects", (json_int_t)s->facts.objects, "bytes",
                     (json_int_t)s->facts.bytes);
}

static void print(const snapshot_info *s)
{
    char time[TIME_TEXT_BYTES];
    char size[SIZE_TEXT_BYTES];
    printf("tw://%s@%s/  %s  %" PRIu64 " %s (%s)\n", s->bucket, s->name, format_time(s, time),
           COUNTED(s->facts.objects, "object", "objects"), cli_size(s->facts.bytes, size));
}

static tw_status create(const snapshot_request *r, tw_error *error)
{
    snapshot_info made;
    TRY(store_create_snapshot(r->store, r->bucket, r->name, &made, error));
    if (r->given->json) {
        cli_print_json(describe(&made));
    } else {
        print(&made);
    }
    return TW_OK;
}

static tw_status list(const snapshot_request *r, tw_error *error)
{
    buffer found = {0};
    tw_status status = store_list_snapshots(r->store, r->bucket, &found, error);
    json_t *all = status == TW_OK && r->given->json ? json_array() : NULL;
    for (size_t i = 0; status == TW_OK && i < BUFFER_COUNT(found, snapshot_info); i++) {
        const snapshot_info *s = &BUFFER_ITEMS(found, snapshot_info)[i];
        if (all) {
            json_array_append_new(all, describe(s));
        } else {
            print(s);
        }
    }
    if (all) {
        cli_print_json(json_pack("{so}", "snapshots", all));
    }
    buffer_free(&found);
    return status;
}

static tw_status remove_one(const snapshot_request *r, tw_error *error)
{
    task *t = progress_start("released");
    tw_status status = store_remove_snapshot(r->store, r->bucket, r->name, t, error);
    progress_stop();
    TRY(status);
    char size[SIZE_TEXT_BYTES];
    if (r->given->json) {
        cli_print_json(
            json_pack("{sI sI}", "objects", (json_int_t)t->objects, "bytes", (json_int_t)t->bytes));
    } else {
        printf("removed; it alone kept %" PRIu64 " %s (%s)%s\n",
               COUNTED(t->objects, "object", "objects"), cli_size(t->bytes, size),
               t->objects ? "; `tensorwell compact` frees the space" : "");
    }
    return TW_OK;
}

static tw_status restore(const snapshot_request *r, tw_error *error)
{
    restore_result result;
    task *t = progress_start(NULL);
    tw_status status = store_restore_snapshot(r->store, r->bucket, r->name, t, &result, error);
    progress_stop();
    TRY(status);
    if (r->given->json) {
        cli_print_json(json_pack("{sI sI}", "restored", (json_int_t)result.restored, "removed",
                                 (json_int_t)result.removed));
    } else {
        printf("%" PRIu64 " restored, %" PRIu64 " removed\n", result.restored, result.removed);
    }
    return TW_OK;
}

typedef struct action {
    const char *name;
    bool changes; /* the store, and so it names a snapshot */
    tw_status (*run)(const snapshot_request *r, tw_error *error);
} action;

static const action actions[] = {
    {"create", true, create},
    {"list", false, list},
    {"remove", true, remove_one},
    {"restore", true, restore},
};

/* The snapshot may be named as `tw://bucket NAME`, or as `list` prints it. */
static tw_status take_words(snapshot_request *r, const action *chosen, tw_error *error)
{
    const arguments *given = r->given;
    url place = {0};
    if (given->word_count > 1) {
        TRY(url_parse(given->words[1], &place, error));
    }
    if (place.key.size > 0) {
        return fail(error, TW_INVALID, "%s: a snapshot is of a whole bucket; name only that",
                    given->words[1]);
    }
    r->bucket = bucket_without_snapshot(place.bucket);
    r->name = snapshot_of_bucket(place.bucket);
    size_t names = (size_t)(r->name.data != NULL) + (given->word_count > 2);
    if (names != chosen->changes) {
        return fail(error, TW_INVALID, "expected `snapshot %s %s`", chosen->name,
                    chosen->changes ? "tw://BUCKET NAME" : "[tw://BUCKET]");
    }
    r->name = given->word_count > 2 ? slice_of(given->words[2]) : r->name;
    return TW_OK;
}

static tw_status run_action(snapshot_request *r, tw_error *error)
{
    for (const action *a = actions; a < actions + COUNT_OF(actions); a++) {
        if (strcmp(r->given->words[0], a->name) == 0) {
            TRY(take_words(r, a, error));
            tw_store_options options = {sizeof options, .write = a->changes};
            TRY(tw_store_open(r->given->store, &options, &r->store, error));
            return a->run(r, error);
        }
    }
    return fail(error, TW_INVALID, "%s: expected create, list, remove or restore",
                r->given->words[0]);
}

static int run_snapshot(const arguments *given)
{
    tw_error error;
    snapshot_request r = {given};
    tw_status status = run_action(&r, &error);
    tw_store_close(r.store);
    return status == TW_OK ? EXIT_SUCCESS : cli_fail(&error);
}

const command snapshot_command = {
    "snapshot",
    "Keep a bucket as it is now, under a name",
    "create|remove|restore tw://BUCKET NAME\nlist [tw://BUCKET]",
    "A snapshot copies nothing, and is read as tw://BUCKET@NAME/. `restore` makes the bucket's "
    "objects those of the snapshot, and removes the ones that were added since.\n\n"
    "Example:\n  tensorwell snapshot create tw://photos v1\n  tensorwell ls tw://photos@v1/",
    1,
    3,
    .run = run_snapshot,
};
