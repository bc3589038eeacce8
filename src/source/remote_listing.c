#include "source/remote_listing.h"

#include "base/crc32c.h"
#include "base/text.h"
#include "store/format/url.h"

#include <inttypes.h>
#include <stdlib.h>

/* For more names than this, a listing takes fewer round trips than looking for each. */
#define FIND_MAX 64

typedef struct lister {
    remote_listing *listing;
    const remote_kind *kind;
    const remote_access *access;
    dataset *dataset;
    const dataset_request *request;
    uint64_t count;
    hasher identity;
    buffer entry; /* the latest */
    bool unsorted;
    tw_status status; /* of sorting */
    tw_error *error;
} lister;

/* ---- Entries ---- */

static slice cut_last_line(slice *text)
{
    const char *newline = memrchr(text->data, '\n', text->size);
    size_t at = newline ? (size_t)(newline - text->data) : 0;
    slice line = slice_from(*text, newline ? at + 1 : 0);
    text->size = at;
    return line;
}

static s3_object parse_entry(slice text)
{
    s3_object o = {0};
    text_number(cut_last_line(&text), &o.size);
    o.etag = cut_last_line(&text);
    o.key = text;
    return o;
}

tw_status remote_listing_get(const remote_listing *r, uint64_t number, char text[TW_KEY_BYTES],
                             s3_object *o, tw_error *error)
{
    TRY(keys_get(r->entries, number, text, error));
    *o = parse_entry(slice_of(text));
    return TW_OK;
}

static tw_status note_object(void *context, const s3_object *o, bool is_folder, tw_error *error)
{
    lister *l = context;
    if (is_folder || !dataset_wants(l->dataset, l->request, o->key, o->size == 0)) {
        return TW_OK;
    }
    if (l->count++ == DATASET_FILES_MAX) {
        return fail(error, TW_INVALID, "a dataset here holds at most %u objects",
                    DATASET_FILES_MAX);
    }
    l->unsorted |=
        l->entry.size > 0 && slice_compare(o->key, parse_entry(buffer_slice(&l->entry)).key) <= 0;
    buffer_clear(&l->entry);
    buffer_printf(&l->entry, "%.*s\n%.*s\n%" PRIu64, SLICE_ARG(o->key), SLICE_ARG(o->etag),
                  o->size);
    if (l->entry.failed || l->entry.size >= TW_KEY_BYTES) {
        return fail_memory(error);
    }
    return keys_add(l->listing->entries, buffer_slice(&l->entry), error);
}

/* ---- Asking the server ---- */

static tw_status find_one(lister *l, slice key, tw_error *error)
{
    return l->kind->find(l->access, &(s3_search){&key, 1, note_object, l}, error);
}

static tw_status find_names(lister *l, slice prefix, tw_error *error)
{
    const dataset_request *request = l->request;
    buffer text = {0};
    for (size_t i = 0; i < request->name_count; i++) {
        buffer_printf(&text, "%.*s%s%c", SLICE_ARG(prefix), request->names[i], 0);
    }
    slice *wanted = text.failed ? NULL : calloc(request->name_count + 1, sizeof *wanted);
    slice rest = buffer_slice(&text);
    for (size_t i = 0; wanted && i < request->name_count; i++) {
        wanted[i] = text_cut(&rest, '\0');
    }
    s3_search search = {wanted, request->name_count, note_object, l};
    tw_status status = wanted ? l->kind->find(l->access, &search, error) : fail_memory(error);
    if (status != TW_OK && search.failed) {
        error_prefix(error, "%s", request->names[search.failed - wanted]);
    }
    free(wanted);
    buffer_free(&text);
    return status;
}

/* Whether all the wanted names lie right in the folder. */
static bool is_shallow(const dataset_request *request)
{
    for (size_t i = 0; request->names && i < request->name_count; i++) {
        if (strchr(request->names[i], '/')) {
            return false;
        }
    }
    return request->depth == 1 || request->names;
}

static tw_status ask_for_names(lister *l, slice prefix, tw_error *error)
{
    const dataset_request *request = l->request;
    bool prefers_listing =
        l->kind->finds_by_listing || request->unselected || request->name_count > FIND_MAX;
    if (l->kind->list && prefers_listing) {
        tw_status listed =
            l->kind->list(l->access, prefix, is_shallow(request), note_object, l, error);
        if (listed != TW_DENIED || l->kind->finds_by_listing) {
            return listed;
        }
    }
    return find_names(l, prefix, error);
}

static tw_status ask_server(lister *l, slice key, tw_error *error)
{
    dataset *d = l->dataset;
    const dataset_request *request = l->request;
    char folder[KEY_MAX_BYTES + 1];
    slice prefix = key_as_folder(key, folder);
    d->base_size = prefix.size;
    if (request->names) {
        return ask_for_names(l, prefix, error);
    }
    if (request->one_object || !l->kind->list) {
        dataset_take_one(d, key);
        return find_one(l, key, error);
    }
    tw_status listed = l->kind->list(l->access, prefix, is_shallow(request), note_object, l, error);
    /* Somebody who may not list may still read the one object. */
    if (l->count > 0 || prefix.size == key.size || (listed != TW_OK && listed != TW_DENIED) ||
        d->passed_over > 0) {
        return listed;
    }
    dataset_take_one(d, key);
    tw_error cause;
    tw_status found = find_one(l, key, &cause);
    if (found == TW_OK) {
        return TW_OK;
    }
    /* Only "no such key" proves that there is none. S3 says "denied" in its place only to those who
     * may not list, and their listing's error is the one to show. */
    return found == TW_NOT_FOUND || (found == TW_DENIED && listed == TW_DENIED)
               ? listed
               : error_copy(error, &cause);
}

/* ---- Saved listings ----
 *
 * One is a series of texts that each end in a NUL. The first is the dataset's `base_size`, and then
 * a line with `pinned`, if it has that. The others are the entries, filtered already. */

tw_status remote_listing_save(const remote_listing *r, const dataset *d, buffer *saved,
                              tw_error *error)
{
    buffer_printf(saved, "%zu%s%s%c", d->base_size, d->pinned ? "\n" : "",
                  d->pinned ? d->pinned : "", 0);
    for (uint64_t i = 0; i < d->count; i++) {
        char text[TW_KEY_BYTES];
        TRY(keys_get(r->entries, dataset_first(d, i)->crc, text, error));
        buffer_append(saved, text, strlen(text) + 1);
    }
    return saved->failed ? fail_memory(error) : TW_OK;
}

slice remote_listing_pinned(slice saved)
{
    slice head = text_cut(&saved, '\0');
    text_cut(&head, '\n');
    return head;
}

static tw_status replay(lister *l, tw_error *error)
{
    slice rest = l->request->listing;
    slice head = text_cut(&rest, '\0');
    text_number(text_cut(&head, '\n'), &l->dataset->base_size);
    l->dataset->unfiltered = true;
    /* It has answered the process that saved the listing. */
    if (l->access->place->client) {
        outage_note_answer(l->access->place->client->endpoint);
    }
    while (rest.size > 0) {
        s3_object o = parse_entry(text_cut(&rest, '\0'));
        TRY(note_object(l, &o, false, error));
    }
    return TW_OK;
}

/* ---- Making the samples ---- */

static int compare_entries(const void *a, const void *b, void *context)
{
    lister *l = context;
    char texts[2][TW_KEY_BYTES];
    s3_object objects[2] = {0};
    for (size_t i = 0; i < 2 && l->status == TW_OK; i++) {
        l->status = remote_listing_get(l->listing, *(const uint32_t *)(i ? b : a), texts[i],
                                       &objects[i], l->error);
    }
    return slice_compare(objects[0].key, objects[1].key);
}

static tw_status add_object(lister *l, uint32_t number, tw_error *error)
{
    dataset *d = l->dataset;
    char text[TW_KEY_BYTES];
    s3_object o;
    TRY(remote_listing_get(l->listing, number, text, &o, error));
    if (slice_equal(o.key, buffer_slice(&l->entry))) {
        return TW_OK;
    }
    if (o.key.size < d->base_size) {
        return fail(error, TW_IO, "the server lists keys that lack the prefix");
    }
    buffer_set(&l->entry, o.key);
    l->listing->lacks_versions |= o.etag.size == 0 && o.size > 0;
    hasher_add(&l->identity, (slice){text, strlen(text) + 1});
    TRY(dataset_add_sample(d, l->request, o.key, crc32c(o.etag.data, o.etag.size), error));
    location at = {.file = d->file_count++, .crc = number};
    return dataset_add_whole_file(d, at, o.size, error);
}

/* Some servers list a folder at a time, and S3 Express in no order at all. */
static tw_status add_in_order(lister *l, tw_error *error)
{
    uint32_t *order = l->unsorted ? calloc(l->count, sizeof *order) : NULL;
    if (l->unsorted && !order) {
        return fail_memory(error);
    }
    for (uint32_t i = 0; order && i < l->count; i++) {
        order[i] = i;
    }
    if (order) {
        qsort_r(order, l->count, sizeof *order, compare_entries, l);
    }
    buffer_clear(&l->entry);
    for (uint32_t i = 0; l->status == TW_OK && i < l->count; i++) {
        l->status = add_object(l, order ? order[i] : i, error);
    }
    free(order);
    return l->status;
}

static uint64_t stamp_of(const remote_place *p)
{
    return text_digest(0, buffer_slice(&p->identity)) | 1;
}

tw_status remote_listing_make(remote_listing *r, const remote_kind *kind, const remote_access *a,
                              dataset *d, const dataset_request *request, tw_error *error)
{
    lister l = {r, kind, a, d, request, .error = error};
    hasher_start(&l.identity, CHECKSUM_SHA256);
    hasher_add(&l.identity, buffer_slice(&a->place->identity));
    tw_status status =
        request->listing.size > 0 ? replay(&l, error) : ask_server(&l, a->place->key, error);
    if (status == TW_OK && l.count == 0) {
        status = fail(error, TW_NOT_FOUND,
                      "there are no objects here; `tensorwell ls` shows what there is");
    }
    if (status == TW_OK) {
        status = add_in_order(&l, error);
    }
    if (status == TW_OK && !hasher_finish(&l.identity, &r->identity)) {
        status = fail_memory(error);
    }
    d->stamp = request->wants_stamp && !d->unfiltered ? stamp_of(a->place) : 0;
    hasher_close(&l.identity);
    buffer_free(&l.entry);
    return status;
}

/* ---- Manifests ---- */

tw_status remote_listing_write(const remote_listing *r, const dataset *d, manifest_writer *w,
                               buffer *root, tw_error *error)
{
    buffer_add(root, checksum_bytes(&r->identity));
    buffer_put_varint(root, r->lacks_versions);
    for (size_t i = 0; i < 2; i++) {
        char text[TW_KEY_BYTES];
        TRY(keys_get(r->entries, dataset_first(d, i * (d->count - 1))->crc, text, error));
        buffer_put_slice(root, slice_of(text));
    }
    return keys_write(r->entries, w, root, error);
}

static tw_status compare_end(void *context, const s3_object *o, bool is_folder, tw_error *error)
{
    const s3_object *ends = context;
    const s3_object *listed = &ends[!slice_equal(o->key, ends->key)];
    /* An empty object has no range to give, and that answer has no ETag. */
    bool has_etags = o->etag.size > 0 && listed->etag.size > 0;
    if (o->size != listed->size || (has_etags && !slice_equal(o->etag, listed->etag))) {
        return fail(error, TW_CHANGED, "%.*s has changed since it was listed", SLICE_ARG(o->key));
    }
    return TW_OK;
}

tw_status remote_listing_read(remote_listing *r, const remote_kind *kind, const remote_access *a,
                              const dataset *d, cursor *root, tw_error *error)
{
    if (d->stamp != stamp_of(a->place)) {
        return fail(error, TW_CHANGED, "the manifest is of another server");
    }
    r->identity.kind = CHECKSUM_SHA256;
    cursor_copy(root, r->identity.bytes, checksum_kinds[CHECKSUM_SHA256].size);
    r->lacks_versions = cursor_varint(root);
    s3_object ends[2];
    slice names[2];
    for (size_t i = 0; i < 2; i++) {
        ends[i] = parse_entry(cursor_slice(root));
        names[i] = ends[i].key;
        root->failed |= names[i].size == 0 || key_check(names[i], NULL) != TW_OK;
    }
    keys_take_paged(r->entries, d->pages, root, 0);
    if (root->failed || d->file_count != d->count) {
        return fail_damaged_manifest(error);
    }
    /* The answers also tell the client which kind of server it has. */
    tw_status status = kind->find(a, &(s3_search){names, 2, compare_end, ends}, error);
    return status == TW_NOT_FOUND ? TW_CHANGED : status;
}
