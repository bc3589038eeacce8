#include "base/text.h"
#include "cli/cli.h"
#include "store/maintenance/remove.h"
#include "store/read/list.h"

static bool recursive;
static bool dry_run;

typedef struct preview {
    url name;
    task *task;
    json_t *keys; /* NULL unless it prints JSON */
} preview;

static tw_status show_object(void *context, const object *o, tw_error *error)
{
    const preview *p = context;
    char shown[4 * KEY_MAX_BYTES + 8];
    p->task->objects++;
    p->task->bytes += o->size;
    if (p->keys) {
        json_array_append_new(p->keys, json_stringn(o->key.data, o->key.size));
    } else {
        printf("would remove tw://%.*s/%s\n", SLICE_ARG(p->name.bucket),
               text_printable(o->key, shown, sizeof shown));
    }
    return task_check(p->task, error);
}

static tw_status show_page(void *context, page *p, tw_error *error)
{
    for (size_t i = 0; i < p->count; i++) {
        TRY(show_object(context, &p->objects[i], error));
    }
    return TW_OK;
}

/* It selects as store_remove does. */
static tw_status show_all(tw_store *store, const char *address, preview *p, tw_error *error)
{
    char folder[KEY_MAX_BYTES + 1];
    TRY(url_parse(address, &p->name, error));
    url under = {p->name.bucket, key_as_folder(p->name.key, folder)};
    if (p->name.key.size == 0 && !recursive) {
        return fail(error, TW_INVALID, "%s: this is a bucket; -r removes it and all in it",
                    address);
    }
    if (!recursive || under.key.size > p->name.key.size) {
        TRY(list_at_once(store, p->name, true, show_object, p, error));
    }
    if (recursive) {
        TRY(list_pages(store, under, show_page, p, error));
    }
    if (p->task->objects == 0 && p->name.key.size > 0) {
        return fail(error, TW_NOT_FOUND, "%s: no such object%s", address,
                    recursive ? " or folder" : "; -r removes a folder");
    }
    return TW_OK;
}

static int run_rm(const arguments *given)
{
    tw_error error;
    tw_store *store = NULL;
    if (cli_open_store(given, !dry_run, &store, &error) != TW_OK) {
        return cli_fail(&error);
    }
    task *t = progress_start(dry_run ? NULL : "removed");
    preview p = {.task = t, .keys = dry_run && given->json ? json_array() : NULL};
    tw_status status = dry_run ? show_all(store, given->words[0], &p, &error)
                               : store_remove(store, given->words[0], recursive, t, &error);
    progress_stop();
    tw_store_close(store);
    if (status != TW_OK) {
        json_decref(p.keys);
        return cli_fail(&error);
    }
    char size[SIZE_TEXT_BYTES];
    if (given->json) {
        cli_print_json(json_pack("{sI sI so*}", "objects", (json_int_t)t->objects, "bytes",
                                 (json_int_t)t->bytes, "keys", p.keys));
    } else {
        printf("%" PRIu64 " %s (%s)%s\n", (uint64_t)t->objects,
               dry_run ? "would be removed" : "removed", cli_size(t->bytes, size),
               dry_run ? "" : "; `tensorwell compact` frees the space");
    }
    return EXIT_SUCCESS;
}

static const cli_option rm_options[] = {
    {"recursive", NULL, "Remove a folder, or a bucket, and all in it", option_flag, &recursive,
     .letter = 'r'},
    {"dry-run", NULL, "Remove nothing, and print what would be removed", option_flag, &dry_run},
    {0},
};

const command rm_command = {
    "rm",
    "Remove objects",
    "tw://BUCKET/KEY",
    "Loaders that are open keep seeing them.\n\nExample:\n  tensorwell rm -r tw://photos/train/",
    1,
    1,
    run_rm,
    {rm_options},
};
