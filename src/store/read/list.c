#include "store/read/list.h"

#include "base/threads.h"
#include "store/catalog/ledger.h"
#include "store/catalog/stamps.h"
#include "store/catalog/system.h"
#include "store/format/etag.h"

#include <errno.h>
#include <semaphore.h>
#include <unistd.h>

#define PAGE_ROWS 8192
#define PAGE_ROWS_AFTER_SKIP 16
#define PAGES_AHEAD 4

/* A walk through a range of keys, a page at a time. */
typedef struct pager {
    catalog *catalog;
    int64_t bucket;
    bool may_vanish; /* a missing bucket counts as an empty one */
    key_range range;
    char first[ROW_KEY_MAX_BYTES + 1];
    char end[KEY_MAX_BYTES + 2];
} pager;

static tw_status pager_begin(pager *p, tw_store *store, slice bucket, tw_error *error)
{
    TRY(store_begin(store, false, &p->catalog, error));
    bucket_info info = {0};
    tw_status status = p->may_vanish ? catalog_look_for_bucket(p->catalog, bucket, &info, error)
                                     : catalog_bucket(p->catalog, bucket, &info, error);
    p->bucket = info.id;
    return status == TW_OK ? TW_OK : store_end(store, p->catalog, status, error);
}

/* Moves past one key, or past all that start with a prefix. */
static void pager_pass(pager *p, slice key, bool exact)
{
    p->range.first = key_range_of(key, exact, 0, p->first).end;
}

static tw_status pager_fetch(pager *p, catalog_rows *found, tw_error *error)
{
    TRY(catalog_scan(p->catalog, p->bucket, p->range, found, error));
    if (found->count > 0) {
        pager_pass(p, rows_last_key(found), true);
    }
    return TW_OK;
}

/* SQLite's share of a long listing is about half, so a second thread fetches pages ahead. */
typedef struct prefetcher {
    pager pager;
    catalog_rows pages[PAGES_AHEAD];
    sem_t vacant;
    sem_t fetched;
    atomic_bool abandoned;
    tw_error failure; /* after one, the last page is empty */
} prefetcher;

static void *fetch_ahead(void *argument)
{
    prefetcher *p = argument;
    bool more = true;
    for (size_t i = 1; more && sem_wait(&p->vacant) == 0 && !p->abandoned; i++) {
        catalog_rows *found = &p->pages[i % PAGES_AHEAD];
        p->failure.status = pager_fetch(&p->pager, found, &p->failure);
        if (p->failure.status != TW_OK) {
            found->count = 0;
            buffer_clear(&found->data);
        }
        more = found->count == PAGE_ROWS;
        sem_post(&p->fetched);
    }
    return NULL;
}

static tw_status visit_prefetched(prefetcher *p, object_fn *visit, void *context, tw_error *error)
{
    TRY(pager_fetch(&p->pager, &p->pages[0], error));
    if (p->pages[0].count < PAGE_ROWS) {
        return rows_visit(&p->pages[0], visit, context, error);
    }
    sem_init(&p->vacant, 0, PAGES_AHEAD - 1);
    sem_init(&p->fetched, 0, 1);
    pthread_t fetcher;
    TRY(thread_start(&fetcher, fetch_ahead, p, error));
    tw_status status = TW_OK;
    for (size_t i = 0; !p->abandoned; i++) {
        TEMP_FAILURE_RETRY(sem_wait(&p->fetched));
        const catalog_rows *found = &p->pages[i % PAGES_AHEAD];
        status = rows_visit(found, visit, context, error);
        p->abandoned = status != TW_OK || found->count < PAGE_ROWS;
        sem_post(&p->vacant);
    }
    pthread_join(fetcher, NULL);
    return status == TW_OK && p->failure.status != TW_OK ? error_copy(error, &p->failure) : status;
}

tw_status list_at_once(tw_store *store, url prefix, bool exact, object_fn *visit, void *context,
                       tw_error *error)
{
    prefetcher p = {0};
    p.pager.range = key_range_of(prefix.key, exact, PAGE_ROWS, p.pager.end);
    TRY(pager_begin(&p.pager, store, prefix.bucket, error));
    tw_status status = visit_prefetched(&p, visit, context, error);
    for (size_t i = 0; i < PAGES_AHEAD; i++) {
        buffer_free(&p.pages[i].data);
    }
    return store_end(store, p.pager.catalog, status, error);
}

static tw_status read_stamp(catalog *c, url folder, uint64_t *stamp, tw_error *error)
{
    bucket_info bucket;
    snapshot_facts snapshot = {0};
    TRY(catalog_bucket(c, folder.bucket, &bucket, error));
    if (id_is_snapshot(bucket.id)) {
        char text[SYSTEM_KEY_BYTES];
        slice key = snapshot_key(text, &bucket, snapshot_of_bucket(folder.bucket));
        TRY(system_get_numbers(c, key, &snapshot, sizeof snapshot, NULL, error));
    }
    TRY(stamps_read(c, bucket.id, folder.key, stamp, error));
    const uint64_t parts[] = {(uint64_t)bucket.id, (uint64_t)bucket.created_ns,
                              snapshot.created_ns};
    for (size_t i = 0; *stamp != 0 && i < COUNT_OF(parts); i++) {
        *stamp = mix64(mix64(*stamp) + parts[i]);
    }
    return TW_OK;
}

tw_status list_stamp(tw_store *store, url folder, uint64_t *stamp, tw_error *error)
{
    catalog *c = NULL;
    TRY(store_begin(store, false, &c, error));
    return store_end(store, c, read_stamp(c, folder, stamp, error), error);
}

static tw_status collect_object(void *context, const object *o, tw_error *error)
{
    buffer *objects = context;
    buffer_append(objects, o, sizeof *o);
    return objects->failed ? fail_memory(error) : TW_OK;
}

static tw_status read_page(pager *p, tw_store *store, catalog_rows *found, buffer *objects,
                           page *result, tw_error *error)
{
    TRY(pager_begin(p, store, result->bucket, error));
    TRY(store_end(store, p->catalog, pager_fetch(p, found, error), error));
    buffer_clear(objects);
    TRY(rows_visit(found, collect_object, objects, error));
    result->objects = BUFFER_ITEMS(*objects, object);
    result->count = BUFFER_COUNT(*objects, object);
    return TW_OK;
}

static tw_status visit_pages(tw_store *store, url prefix, bool may_vanish, page_fn *visit,
                             void *context, tw_error *error)
{
    pager p = {.may_vanish = may_vanish};
    p.range = key_range_of(prefix.key, false, PAGE_ROWS, p.end);
    catalog_rows found = {0};
    buffer objects = {0};
    tw_status status = TW_OK;
    while (status == TW_OK) {
        page current = {.bucket = prefix.bucket};
        status = read_page(&p, store, &found, &objects, &current, error);
        if (status != TW_OK || current.count == 0) {
            break;
        }
        status = visit(context, &current, error);
        p.range.limit = current.skip.size > 0 ? PAGE_ROWS_AFTER_SKIP : PAGE_ROWS;
        if (current.skip.size > 0) {
            pager_pass(&p, current.skip, false);
        }
    }
    buffer_free(&found.data);
    buffer_free(&objects);
    return status;
}

tw_status list_pages(tw_store *store, url prefix, page_fn *visit, void *context, tw_error *error)
{
    return visit_pages(store, prefix, false, visit, context, error);
}

tw_status list_pages_if_any(tw_store *store, url prefix, page_fn *visit, void *context,
                            tw_error *error)
{
    return visit_pages(store, prefix, true, visit, context, error);
}

tw_status list_all_pages(tw_store *store, page_fn *visit, void *context, tw_error *error)
{
    buffer buckets = {0};
    tw_status status = store_buckets(store, &buckets, error);
    for (size_t i = 0; status == TW_OK && i < BUFFER_COUNT(buckets, bucket_info); i++) {
        const bucket_info *bucket = &BUFFER_ITEMS(buckets, bucket_info)[i];
        for (area a = AREA_CURRENT; status == TW_OK && a <= AREA_VERSIONS; a++) {
            char name[AREA_NAME_BYTES];
            url all = {area_name(name, bucket, a), slice_of("")};
            status = list_pages_if_any(store, all, visit, context, error);
        }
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
    TRY(store_sync(store, error));
    public_listing listing = {visit, context};
    tw_status status = list_pages(store, prefix, visit_public, &listing, error);
    return status == TW_CANCELLED ? TW_OK : status;
}
