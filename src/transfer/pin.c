/* Turns an address whose meaning can move into one whose meaning cannot. */
#include "base/interrupt.h"
#include "base/text.h"
#include "transfer/read.h"

#include <stdio.h>
#include <stdlib.h>

#define CACHE_MARK "models--"
#define COMMIT_MAX_BYTES 64

/* ---- Hugging Face's cache: models--OWNER--NAME/{refs/main,snapshots/COMMIT/...} ---- */

/* The size of the part that names such a folder, unless the address goes on into its insides. */
static size_t cache_folder_size(const char *address)
{
    size_t size = 0;
    for (slice rest = slice_of(address); rest.size > 0;) {
        slice name = text_cut(&rest, '/');
        if (slice_starts_with(name, slice_of(CACHE_MARK))) {
            size = (size_t)(name.data + name.size - address);
        } else if (slice_is(name, "snapshots") || slice_is(name, "blobs")) {
            size = 0;
        }
    }
    return size;
}

static tw_status read_main(tw_transfer *t, const char *address, buffer *commit, tw_error *error)
{
    /* The transfer's device may be a GPU. */
    tw_transfer *host = NULL;
    tw_object *o = NULL;
    char text[COMMIT_MAX_BYTES + 1] = "";
    TRY(tw_transfer_open(&(tw_transfer_options){sizeof(tw_transfer_options), t->store_folder},
                         &host, error));
    tw_status status = tw_object_open(host, address, &o, error);
    if (status == TW_OK) {
        status =
            tw_read(o, &(tw_range){0, MIN(tw_object_size(o), COMMIT_MAX_BYTES), text}, 1, error);
    }
    tw_object_close(o);
    tw_transfer_close(host);
    buffer_append(commit, text, strspn(text, "0123456789abcdef"));
    if (status == TW_OK && commit->size == 0) {
        return fail(error, TW_CORRUPT, "%s: this names no commit", address);
    }
    return status;
}

typedef struct snapshots {
    buffer *first;
    size_t count;
} snapshots;

static bool note_snapshot(const char *name, void *context)
{
    snapshots *s = context;
    if (slice_ends_with(slice_of(name), slice_of("/")) && s->count++ == 0) {
        buffer_append(s->first, name, strlen(name) - 1);
    }
    return true;
}

/* `commit` stays empty if the folder only has such a name. */
static tw_status find_commit(tw_transfer *t, slice folder, buffer *commit, tw_error *error)
{
    char address[2 * TW_KEY_BYTES];
    snprintf(address, sizeof address, "%.*s/refs/main", SLICE_ARG(folder));
    tw_status status = read_main(t, address, commit, error);
    if (status != TW_NOT_FOUND) {
        return status;
    }
    /* A download of a certain commit leaves no reference. */
    snprintf(address, sizeof address, "%.*s/snapshots", SLICE_ARG(folder));
    snapshots s = {commit};
    TRY(tw_folder_list(t, address, note_snapshot, &s, error));
    return s.count <= 1
               ? TW_OK
               : fail(error, TW_INVALID,
                      "%s has several snapshots, and no refs/main; name one of them", address);
}

static tw_status pin(tw_transfer *t, const char *address, buffer *pinned, tw_error *error)
{
    const source_ops *source = source_of(address);
    if (source->pin) {
        return source->pin(&t->sources, address, pinned, error);
    }
    slice folder = {address, source->has_urls ? 0 : cache_folder_size(address)};
    buffer commit = {0};
    tw_status status = folder.size > 0 ? find_commit(t, folder, &commit, error) : TW_OK;
    buffer_printf(pinned, "%.*s%s%s%s", SLICE_ARG(folder), commit.size > 0 ? "/snapshots/" : "",
                  buffer_text(&commit), address + folder.size);
    pinned->failed |= commit.failed;
    buffer_free(&commit);
    return status;
}

tw_status tw_address_pin(tw_transfer *t, const char *address, char **pinned, tw_error *error)
{
    *pinned = NULL;
    TRY(engine_check_process(&t->engine, error));
    buffer text = {0};
    interrupter outer = transfer_watch(&t->engine);
    tw_status status = pin(t, address, &text, error);
    interrupt_watch(outer);
    if (status == TW_OK) {
        *pinned = text.failed ? NULL : strdup(buffer_text(&text));
        status = *pinned ? TW_OK : fail_memory(error);
    }
    buffer_free(&text);
    return status;
}
