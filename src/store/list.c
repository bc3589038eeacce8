#include "store/list.h"

#include "store/etag.h"

#define PAGE_ROWS 8192
#define PAGE_ROWS_AFTER_SKIP 16

static tw_status scan_range(tw_store *store, slice bucket, key_range range, object_fn *visit,
                            void *context, tw_error *error)
{
    catalog *c = NULL;
    int64_t id = 0;
    TRY(store_begin(store, false, &c, error));
    tw_status status = catalog_find_bucket(c, bucket, &id, error);
    if (status == TW_OK) {
        status = catalog_scan(c, id, range, visit, context, error);
    }
    return store_end(store, c, status, error);
}

tw_status list_at_once(tw_store *store, url prefix, bool exact, object_fn *visit, void *context,
                       tw_error *error)
{
    char end[KEY_MAX_BYTES + 2];
    return scan_range(store, prefix.bucket, key_range_of(prefix.key, exact, end), visit, context,
                      error);
}

static tw_status copy_row(void *context, const object *o, tw_error *error)
{
    buffer *rows = context;
    buffer_put_slice(rows, o->key);
    buffer_put_slice(rows, o->record);
    return rows->failed ? fail_memory(error) : TW_OK;
}

static tw_status read_page(tw_store *store, key_range range, buffer *rows, buffer *objects, page *p,
                           tw_error *error)
{
    buffer_clear(rows);
    buffer_clear(objects);
    TRY(scan_range(store, p->bucket, range, copy_row, rows, error));
    for (cursor c = {buffer_slice(rows), false}; c.rest.size > 0;) {
        object *o = BUFFER_PUSH(objects, object);
        if (!o) {
            return fail_memory(error);
        }
        slice key = cursor_slice(&c);
        object_decode(key, cursor_slice(&c), o);
    }
    p->objects = BUFFER_ITEMS(*objects, object);
    p->count = BUFFER_COUNT(*objects, object);
    return TW_OK;
}

tw_status list_pages(tw_store *store, url prefix, page_fn *visit, void *context, tw_error *error)
{
    char end[KEY_MAX_BYTES + 2];
    char next[KEY_MAX_BYTES + 2];
    key_range range = key_range_of(prefix.key, false, end);
    range.limit = PAGE_ROWS;
    buffer rows = {0};
    buffer objects = {0};
    tw_status status = TW_OK;
    while (status == TW_OK) {
        page p = {.bucket = prefix.bucket};
        status = read_page(store, range, &rows, &objects, &p, error);
        if (status != TW_OK || p.count == 0) {
            break;
        }
        status = visit(context, &p, error);
        bool skips = p.skip.size > 0;
        range.first = key_range_of(skips ? p.skip : p.objects[p.count - 1].key, !skips, next).end;
        range.limit = skips ? PAGE_ROWS_AFTER_SKIP : PAGE_ROWS;
    }
    buffer_free(&rows);
    buffer_free(&objects);
    return status;
}

tw_status list_all_pages(tw_store *store, page_fn *visit, void *context, tw_error *error)
{
    buffer buckets = {0};
    tw_status status = store_buckets(store, &buckets, error);
    for (size_t i = 0; status == TW_OK && i < BUFFER_COUNT(buckets, bucket_info); i++) {
        url all = {slice_of(BUFFER_ITEMS(buckets, bucket_info)[i].name), slice_of("")};
        status = list_pages(store, all, visit, context, error);
        /* Another process has removed the bucket. Visits never fail this way. */
        status = status == TW_NOT_FOUND ? TW_OK : status;
    }
    buffer_free(&buckets);
    return status;
}

typedef struct public_listing {
    tw_list_fn *visit;
    void *context;
} public_listing;

static tw_status visit_public(void *context, page *p, tw_error *error)
{
    const public_listing *listing = context;
    for (const object *o = p->objects; o < p->objects + p->count; o++) {
        char key[KEY_MAX_BYTES + 1];
        char tag[ETAG_TEXT_BYTES];
        memcpy(key, o->key.data, o->key.size);
        key[o->key.size] = '\0';
        etag_format(&o->facts.etag, tag);
        tw_object_info info = {key, o->size, o->facts.modified_ns, tag};
        if (!listing->visit(&info, listing->context)) {
            return TW_CANCELLED;
        }
    }
    return TW_OK;
}

tw_status tw_list(tw_store *store, const char *address, tw_list_fn *visit, void *context,
                  tw_error *error)
{
    url prefix;
    TRY(url_parse(address, &prefix, error));
    public_listing listing = {visit, context};
    tw_status status = list_pages(store, prefix, visit_public, &listing, error);
    return status == TW_CANCELLED ? TW_OK : status;
}
