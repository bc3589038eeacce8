/* The store as one side of a copy. */
#include "base/clock.h"
#include "base/crc32c.h"
#include "copy/import_object.h"
#include "copy/item.h"
#include "copy/paths.h"
#include "store/format/etag.h"
#include "store/format/metadata.h"
#include "store/read/list.h"
#include "store/write/changes.h"
#include "store/write/copy.h"

#include <stdlib.h>

#define KEPT_ENTRIES (ENTRIES(ENTRY_HEADER) | ENTRIES(ENTRY_TAG))

#define SHARES_PER_COMMIT 8192

/* Copies within the store that wait for their commit. */
typedef struct shares {
    slice from_bucket;
    buffer keys; /* each one's two, as buffer_put_slice has them */
    size_t count;
} shares;

typedef struct stored_place {
    tw_store *store; /* NULL if there is none yet */
    importer importers[COPY_THREADS];
    shares shares[COPY_THREADS];
} stored_place;

static tw_store *store_of(const place *p)
{
    return ((const stored_place *)p->state)->store;
}

static tw_status open_store(place *p, bool creates, tw_error *error)
{
    stored_place *s = p->state = calloc(1, sizeof *s);
    if (!s) {
        return fail_memory(error);
    }
    TRY(url_parse(p->address, &p->name, error));
    p->name.key = key_as_folder(p->name.key, p->prefix);
    tw_status status = creates ? import_open_store(p->store, p->name.bucket, &s->store, error)
                               : tw_store_open(p->store, NULL, &s->store, error);
    if (status == TW_NOT_FOUND && !creates) {
        return TW_OK;
    }
    TRY(status);
    if (store_is_remote(s->store)) {
        const char *name = s->store->name;
        buffer_printf(&p->root, "s3://%s%s", name + strlen("s3://"), walk_separator(name));
        return TW_OK;
    }
    return path_resolve(s->store->folder, &p->root, error);
}

static void close_store(place *p)
{
    stored_place *s = p->state;
    for (size_t i = 0; i < COPY_THREADS; i++) {
        tw_writer_close(s->importers[i].writer);
        buffer_free(&s->shares[i].keys);
    }
    tw_store_close(s->store);
    free(s);
}

typedef struct lister {
    const place *place;
    listed_fn *visit;
    void *context;
} lister;

static tw_status list_page(void *context, page *p, tw_error *error)
{
    const lister *l = context;
    TRY(task_check(l->place->task, error));
    for (const object *o = p->objects; o < p->objects + p->count; o++) {
        char tag[ETAG_TEXT_BYTES];
        etag_format(&o->facts.etag, tag);
        listed e = {slice_from(o->key, l->place->name.key.size), slice_of(tag), o->size,
                    o->facts.origin};
        TRY(l->visit(l->context, &e, error));
    }
    return TW_OK;
}

static tw_status list_objects(place *p, listed_fn *visit, void *context, tw_error *error)
{
    return store_of(p) ? list_pages_if_any(store_of(p), p->name, list_page,
                                           &(lister){p, visit, context}, error)
                       : TW_OK;
}

/* ---- As a source ---- */

static uint64_t origin_of(const object *o)
{
    uint64_t halves[2];
    memcpy(halves, o->facts.etag.digest, sizeof halves);
    return mix64(mix64(mix64(o->size) + halves[0]) + halves[1]) | 1;
}

static uint64_t version_of(const object *o)
{
    uint32_t metadata = crc32c(o->facts.metadata.data, o->facts.metadata.size);
    return mix64(mix64(origin_of(o) + (uint64_t)o->facts.modified_ns) + metadata) | 1;
}

static tw_status fail_changed(tw_error *error)
{
    return fail(error, TW_CHANGED, "the object has changed since it was listed");
}

/* The dataset keeps the bytes that it listed, while the row may be a later one's. */
static bool has_listed_bytes(const dataset *d, const item *it, const object *o)
{
    uint32_t crc = 0;
    for (const location *l = dataset_first(d, it->number); l; l = dataset_next(d, l)) {
        crc = crc32c_join(crc, l->crc, l->size);
    }
    return o->size == it->size && crc == extents_crc(o->extents);
}

typedef struct describer {
    const dataset *dataset;
    item *item;
} describer;

static tw_status take_row(void *context, const object *o, tw_error *error)
{
    item *it = ((describer *)context)->item;
    if (!has_listed_bytes(((describer *)context)->dataset, it, o)) {
        return fail_changed(error);
    }
    if (!metadata_is_readable(o->facts.metadata)) {
        return fail(error, TW_UNSUPPORTED, "a newer Tensorwell wrote this; upgrade Tensorwell");
    }
    it->origin = origin_of(o);
    it->version = version_of(o);
    it->modified_s = o->facts.modified_ns / NS_PER_S;
    etag_format(&o->facts.etag, it->etag);
    metadata_add_some(&it->metadata, o->facts.metadata, KEPT_ENTRIES);
    return TW_OK;
}

static url source_name(const copier *c, const item *it)
{
    return (url){c->from->name.bucket, slice_of(it->key)};
}

static tw_status describe_object(copier *c, item *it, tw_error *error)
{
    TRY(list_at_once(store_of(c->from), source_name(c, it), true, take_row,
                     &(describer){c->input.dataset, it}, error));
    return it->version ? TW_OK : fail_changed(error);
}

/* ---- As a destination ---- */

static tw_status compare_object(copier *c, item *it, const listed *old, bool *same, tw_error *error)
{
    *same = it->origin != 0 && it->origin == old->origin;
    return *same ? TW_OK : item_has_etag(c, it, old->etag, 0, same, error);
}

typedef struct reading {
    copier *copier;
    item *item;
} reading;

static tw_status read_item(void *context, uint64_t offset, size_t size, slice *bytes,
                           tw_error *error)
{
    const reading *r = context;
    return item_read(r->copier, r->item, offset, size, bytes, error);
}

/* False, after reporting it, for an item that the store's rules refuse. */
static bool name_item(copier *c, item *it, char key[KEY_MAX_BYTES + 1], url *name, tw_error *error)
{
    tw_status status = item_key_in(c->to, it, key, name, error);
    if (status == TW_OK) {
        status = metadata_check(buffer_slice(&it->metadata), OBJECT_TAGS_MAX, error);
    }
    item_fail_in(c, c->to, it, status, error);
    return !it->failed;
}

static tw_status write_objects(copier *c, tw_error *error)
{
    importer *im = &((stored_place *)c->to->state)->importers[c->number];
    if (!im->writer) {
        *im = (importer){store_of(c->to), c->task};
        TRY(tw_writer_open(im->store, &im->writer, error));
    }
    for (item *it = c->items; it < c->items + c->count; it++) {
        char key[KEY_MAX_BYTES + 1];
        url name;
        if (it->failed || !name_item(c, it, key, &name, error)) {
            continue;
        }
        import_source source = {it->size, it->origin, read_item, &(reading){c, it},
                                .metadata = buffer_slice(&it->metadata)};
        tw_status status = import_object(im, &source, name, &(existing){0}, &it->unchanged, error);
        if (status != TW_OK && !it->failed) {
            return status;
        }
    }
    return writer_is_due(im->writer) ? tw_commit(im->writer, error) : TW_OK;
}

static tw_status commit_shares(const place *p, shares *waiting, tw_error *error)
{
    object_copy *copies = waiting->keys.failed ? NULL : calloc(waiting->count, sizeof *copies);
    if (!copies) {
        return fail_memory(error);
    }
    cursor pairs = {buffer_slice(&waiting->keys), false};
    for (size_t i = 0; i < waiting->count; i++) {
        copies[i].from = (url){waiting->from_bucket, cursor_slice(&pairs)};
        copies[i].to = (url){p->name.bucket, cursor_slice(&pairs)};
    }
    tw_status status = store_copy_objects(store_of(p), copies, waiting->count, false, error);
    free(copies);
    buffer_clear(&waiting->keys);
    waiting->count = 0;
    return status;
}

static tw_status share_objects(copier *c, tw_error *error)
{
    shares *waiting = &((stored_place *)c->to->state)->shares[c->number];
    waiting->from_bucket = c->from->name.bucket;
    for (item *it = c->items; it < c->items + c->count; it++) {
        char key[KEY_MAX_BYTES + 1];
        url name;
        if (name_item(c, it, key, &name, error)) {
            buffer_put_slice(&waiting->keys, slice_of(it->key));
            buffer_put_slice(&waiting->keys, name.key);
            waiting->count++;
            c->task->bytes += it->size;
        }
    }
    return waiting->count >= SHARES_PER_COMMIT ? commit_shares(c->to, waiting, error) : TW_OK;
}

static tw_status commit_objects(place *p, tw_error *error)
{
    stored_place *s = p->state;
    for (size_t i = 0; i < COPY_THREADS; i++) {
        if (s->importers[i].writer) {
            TRY(tw_commit(s->importers[i].writer, error));
        }
        if (s->shares[i].count > 0) {
            TRY(commit_shares(p, &s->shares[i], error));
        }
    }
    return TW_OK;
}

/* ---- Removing ---- */

typedef struct change {
    copier *copier;
    const place *place;
    bool *changed; /* for each item: it is no longer the version that it was */
} change;

static tw_status remove_steps(void *context, transaction *t, tw_error *error)
{
    const change *work = context;
    for (size_t i = 0; i < work->copier->count; i++) {
        const item *it = &work->copier->items[i];
        char key[KEY_MAX_BYTES + 1];
        url name;
        object o;
        bool found = false;
        TRY(item_key_in(work->place, it, key, &name, error));
        TRY(catalog_find_url(t->catalog, name, &o, &found, error));
        work->changed[i] = found && it->version && version_of(&o) != it->version;
        if (found && !work->changed[i]) {
            TRY(transaction_delete(t, name, error));
        }
    }
    return TW_OK;
}

static tw_status remove_objects(copier *c, place *p, tw_error *error)
{
    change work = {c, p, calloc(c->count, sizeof(bool))};
    if (!work.changed) {
        return fail_memory(error);
    }
    tw_status status = transaction_run(store_of(p), remove_steps, &work, error);
    for (size_t i = 0; status == TW_OK && i < c->count; i++) {
        if (work.changed[i]) {
            item_fail_at_source(c, &c->items[i], fail_changed_since_copy(error), error);
        }
    }
    free(work.changed);
    return status;
}

const place_ops store_place = {
    .prefix = "tw://",
    .keeps_metadata = true,
    .has_buckets = true,
    .owns_root = true,
    .open = open_store,
    .close = close_store,
    .list = list_objects,
    .describe = describe_object,
    .compare = compare_object,
    .write = write_objects,
    .share = share_objects,
    .commit = commit_objects,
    .remove = remove_objects,
};
