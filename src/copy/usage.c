#include "copy/usage.h"

#include "base/text.h"
#include "copy/places.h"
#include "source/source.h"
#include "store/store.h"

typedef struct tally {
    usage_fn *visit;
    void *context;
    usage *total;
    buffer folder; /* the one that is being counted, or empty */
    usage part;
} tally;

static void end_folder(tally *c)
{
    if (c->folder.size > 0) {
        c->visit(c->context, buffer_slice(&c->folder), &c->part);
    }
    buffer_clear(&c->folder);
    c->part = (usage){0};
}

static tw_status count_entry(void *context, const listed *e, tw_error *error)
{
    tally *c = context;
    const char *slash = c->visit ? memchr(e->name.data, '/', e->name.size) : NULL;
    slice folder = {e->name.data, slash ? (size_t)(slash + 1 - e->name.data) : 0};
    if (slash && !slice_equal(folder, buffer_slice(&c->folder))) {
        end_folder(c);
        buffer_add(&c->folder, folder);
    }
    c->part.objects += slash != NULL;
    c->part.bytes += slash ? e->size : 0;
    c->total->objects++;
    c->total->bytes += e->size;
    return c->folder.failed ? fail_memory(error) : TW_OK;
}

static tw_status count_dataset(tally *c, const place *p, tw_error *error)
{
    dataset *d = NULL;
    dataset_request request = {p->address, p->store, .keep_markers = true,
                               .stop = {task_is_cancelled, p->task}};
    tw_status status = dataset_open(&request, &d, error);
    for (uint64_t i = 0; status == TW_OK && i < d->count; i++) {
        char key[TW_KEY_BYTES] = "";
        status = keys_get(d->keys, i, key, error);
        if (status == TW_OK) {
            listed e = {slice_of(key + d->base_size), .size = dataset_sample_bytes(d, i)};
            status = count_entry(c, &e, error);
        }
    }
    dataset_close(d);
    return status;
}

/* A listing takes no memory. What it cannot find may be one object, a glob, or an error. */
static tw_status count_listed(tally *c, place *p, tw_error *error)
{
    bool is_listed = place_open(p, false, NULL) == TW_OK && p->ops->list;
    if (is_listed) {
        TRY(p->ops->list(p, count_entry, c, error));
    }
    if (c->total->objects > 0 || (is_listed && p->ops->has_buckets && p->name.key.size == 0)) {
        return TW_OK;
    }
    tw_status status = count_dataset(c, p, error);
    struct stat info;
    bool is_empty_folder = status == TW_NOT_FOUND && source_of(p->address)->is_file_tree &&
                           stat(p->address, &info) == 0;
    return is_empty_folder ? TW_OK : status;
}

static tw_status count_bucket(tally *c, tw_store *store, slice name, usage *own, tw_error *error)
{
    bucket_totals totals;
    TRY(store_bucket_totals(store, name, &totals, error));
    *own = (usage){totals.objects, totals.bytes, totals.versions, totals.version_bytes};
    c->total->objects += own->objects;
    c->total->bytes += own->bytes;
    c->total->versions += own->versions;
    c->total->version_bytes += own->version_bytes;
    return TW_OK;
}

static tw_status count_buckets(tally *c, tw_store *store, tw_error *error)
{
    buffer buckets = {0};
    tw_status status = store_buckets(store, &buckets, error);
    for (size_t i = 0; status == TW_OK && i < BUFFER_COUNT(buckets, bucket_info); i++) {
        slice name = slice_of(BUFFER_ITEMS(buckets, bucket_info)[i].name);
        if (bucket_name_is_valid(name)) {
            status = count_bucket(c, store, name, &c->part, error);
            if (status == TW_OK && c->visit) {
                buffer_printf(&c->folder, "%.*s/", SLICE_ARG(name));
                end_folder(c);
            }
        }
    }
    buffer_free(&buckets);
    return status;
}

/* `bucket` is empty for all of them. */
static tw_status count_stored(tally *c, const char *folder, slice bucket, tw_error *error)
{
    tw_store *store = NULL;
    TRY(tw_store_open(folder, NULL, &store, error));
    tw_status status = bucket.size > 0 ? count_bucket(c, store, bucket, &c->part, error)
                                       : count_buckets(c, store, error);
    tw_store_close(store);
    return status;
}

tw_status usage_measure(const char *store, const char *address, task *t, usage_fn *visit,
                        void *context, usage *total, tw_error *error)
{
    tally c = {visit, context, total};
    place p = {address, store, t};
    url name = {{"", 0}, {"", 0}};
    *total = (usage){0};
    bool has_totals = text_matches(slice_of(address), "tw://") ||
                      (!visit && url_is_stored(address) &&
                       url_parse(address, &name, NULL) == TW_OK && name.key.size == 0);
    tw_status status =
        has_totals ? count_stored(&c, store, name.bucket, error) : count_listed(&c, &p, error);
    if (status == TW_OK) {
        end_folder(&c);
    }
    place_close(&p);
    buffer_free(&c.folder);
    return status;
}
