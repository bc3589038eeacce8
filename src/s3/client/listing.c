/* A page of a listing needs the one before it, and takes AWS a tenth of a second. So while some
 * connections are idle, a long listing is split into key ranges, which are listed at once.
 *
 * A *scout* finds where to split. It asks for the first key past all those that start with so many
 * bytes of a range's latest key, which is its *depth*. That needs no folders, and no idea of how
 * the keys are made. A scout that finds a key inside the range becomes a range itself.
 *
 * A range ends where it meets the very key that the next one began with. That is right in whatever
 * order a server lists: at worst a range meets none, and lists the rest itself. */
#include "s3/client/listing.h"

#include "s3/client/list_page.h"

#include <stdlib.h>

#define RANGES_MAX 64
#define PAGES_BEFORE_SPLIT 2

/* A range that is this far ahead of its turn pauses. */
#define AHEAD_BYTES (4 * MIB)

/* U+10FFFF, which is the last character. */
#define LAST_CHARACTER "\xf4\x8f\xbf\xbf"

typedef struct key_range {
    page_walk walk;
    size_t searched_size; /* of its entries, for the next range's first key */
    bool met;             /* it ended at the next range */
    size_t depth;         /* the least that no scout has tried */
} key_range;

typedef struct scout {
    page_walk walk;
    size_t range;
    size_t depth;
} scout;

typedef struct lister {
    page_request request;
    bool splits;
    bool has_paused;
    key_range ranges[RANGES_MAX]; /* from the one whose turn it is */
    size_t count;

    /* One round of calls. */
    key_range *asking[S3_LISTING_CONNECTIONS];
    size_t asking_count;
    scout scouts[S3_LISTING_CONNECTIONS];
    size_t scout_count;
} lister;

/* ---- Calls ---- */

static tw_status prepare_page(void *context, s3_call *c, tw_error *error)
{
    const lister *l = context;
    page_request request = l->request;
    request.one_key = c->number >= l->asking_count;
    page_walk_prepare(request.one_key ? &l->scouts[c->number - l->asking_count].walk
                                      : &l->asking[c->number]->walk,
                      request, c);
    return TW_OK;
}

static tw_status finish_page(void *context, s3_call *c, tw_status outcome, tw_error *error)
{
    lister *l = context;
    if (c->number < l->asking_count) {
        TRY(outcome);
        return page_walk_finish(&l->asking[c->number]->walk, c, error);
    }
    /* Not every server can start after a key. */
    page_walk *w = &l->scouts[c->number - l->asking_count].walk;
    if (outcome != TW_OK || page_walk_finish(w, c, error) != TW_OK) {
        buffer_clear(&w->first);
        l->splits = false;
    }
    return outcome == TW_CANCELLED ? outcome : TW_OK;
}

/* ---- Splitting ---- */

/* The least depth from `depth` on that may split the range and leave it a page; or 0. */
static size_t next_depth(const lister *l, const key_range *s, size_t depth)
{
    slice last = buffer_slice(&s->walk.last);
    if (s + 1 < l->ranges + l->count) {
        depth = MAX(depth, shared_start_size(last, buffer_slice(&s[1].walk.first)) + 1);
    }
    while (depth < last.size && (last.data[depth] & 0xc0) == 0x80) {
        depth++;
    }
    size_t most =
        MIN(MIN(s->walk.shared_size, last.size), LISTED_KEY_BYTES - strlen(LAST_CHARACTER));
    return depth <= most ? depth : 0;
}

/* The shallowest splits give the largest ranges. But once those have to pause, it takes ranges
 * whose turn comes soon. */
static void choose_scouts(lister *l)
{
    size_t depths[S3_LISTING_CONNECTIONS];
    for (size_t i = 0; i < l->asking_count; i++) {
        depths[i] = next_depth(l, l->asking[i], l->asking[i]->depth);
    }
    while (l->asking_count + l->scout_count < S3_LISTING_CONNECTIONS &&
           l->count + l->scout_count < RANGES_MAX) {
        size_t best = SIZE_MAX;
        for (size_t i = 0; i < l->asking_count; i++) {
            if (depths[i] > 0 &&
                (best == SIZE_MAX || (!l->has_paused && depths[i] < depths[best]))) {
                best = i;
            }
        }
        if (best == SIZE_MAX) {
            return;
        }
        const key_range *s = l->asking[best];
        scout *added = &l->scouts[l->scout_count++];
        *added = (scout){.range = (size_t)(s - l->ranges), .depth = depths[best]};
        buffer_append(&added->walk.after, s->walk.last.data, added->depth);
        buffer_add_text(&added->walk.after, LAST_CHARACTER);
        depths[best] = next_depth(l, s, added->depth + 1);
    }
}

/* Cuts a range's latest entries at the first key of the next. */
static void look_for_next(const lister *l, key_range *s)
{
    buffer *found = &s->walk.found;
    s3_object o;
    bool is_folder = false;
    cursor entries = {slice_from(buffer_slice(found), s->searched_size)};
    for (size_t at = s->searched_size;
         s + 1 < l->ranges + l->count && page_walk_take(&entries, &o, &is_folder);
         at = found->size - entries.rest.size) {
        if (slice_equal(o.key, buffer_slice(&s[1].walk.first))) {
            found->size = at;
            s->walk.ended = s->met = true;
            break;
        }
    }
    s->searched_size = found->size;
}

/* A range's scouts come by depth, so each finds an earlier key than the one before. */
static void take_scout(lister *l, scout *found)
{
    key_range *s = &l->ranges[found->range];
    slice key = buffer_slice(&found->walk.first);
    slice last = buffer_slice(&s->walk.last);
    if (s->walk.ended || (key.size > 0 && slice_compare(key, last) <= 0)) {
        return;
    }
    s->depth = found->depth + 1;
    size_t later = l->count - found->range - 1;
    if (key.size == 0 || (later > 0 && slice_compare(key, buffer_slice(&s[1].walk.first)) >= 0)) {
        return;
    }
    memmove(s + 2, s + 1, later * sizeof *s);
    l->count++;
    s[1] = (key_range){found->walk, .depth = shared_start_size(key, last) + 1};
    s[1].walk.shared_size = s->walk.shared_size;
    found->walk = (page_walk){0};
    look_for_next(l, s + 1);
    for (scout *other = found + 1; other < l->scouts + l->scout_count; other++) {
        other->range += other->range > found->range;
    }
}

/* ---- Rounds ---- */

/* Gets the next page of the first ranges that may go ahead. */
static tw_status advance(s3_session *session, lister *l, bool may_split, tw_error *error)
{
    l->asking_count = l->scout_count = 0;
    for (size_t i = 0; i < l->count && l->asking_count < S3_LISTING_CONNECTIONS; i++) {
        const page_walk *w = &l->ranges[i].walk;
        l->has_paused |= !w->ended && w->found.size >= AHEAD_BYTES;
        if (!w->ended && w->found.size < AHEAD_BYTES) {
            l->asking[l->asking_count++] = &l->ranges[i];
        }
    }
    if (may_split) {
        choose_scouts(l);
    }
    s3_work work = {l->asking_count + l->scout_count, prepare_page, finish_page, l};
    tw_status status = session_run(session, &work, error);
    for (size_t i = 0; i < l->asking_count; i++) {
        look_for_next(l, l->asking[i]);
    }
    for (size_t i = 0; i < l->scout_count; i++) {
        if (status == TW_OK) {
            take_scout(l, &l->scouts[i]);
        }
        page_walk_free(&l->scouts[i].walk);
    }
    return status;
}

static tw_status run_ranges(s3_session *session, lister *l, s3_visit_fn *visit, void *context,
                            tw_error *error)
{
    key_range *s = l->ranges;
    for (size_t pages = 0;;) {
        s3_object o;
        bool is_folder = false;
        for (cursor entries = {buffer_slice(&s->walk.found)};
             page_walk_take(&entries, &o, &is_folder);) {
            TRY(visit(context, &o, is_folder, error));
        }
        s->walk.found.size = s->searched_size = 0;
        if (s->met) {
            page_walk_free(&s->walk);
            memmove(s, s + 1, --l->count * sizeof *s);
        } else if (s->walk.ended) {
            return TW_OK;
        } else {
            /* MinIO would walk to the end of the prefix for each range. */
            l->splits &= !session_client(session)->is_minio;
            TRY(advance(session, l, pages++ >= PAGES_BEFORE_SPLIT && l->splits, error));
        }
    }
}

tw_status s3_list(s3_session *s, slice prefix, bool by_folder, s3_visit_fn *visit, void *context,
                  tw_error *error)
{
    lister *l = malloc(sizeof *l);
    if (!l) {
        return fail_memory(error);
    }
    *l = (lister){{prefix, by_folder}, !by_folder && session_client(s)->bucket[0], .count = 1};
    l->ranges->depth = prefix.size + 1;
    tw_status status = run_ranges(s, l, visit, context, error);
    for (size_t i = 0; i < l->count; i++) {
        page_walk_free(&l->ranges[i].walk);
    }
    free(l);
    return status;
}

/* ---- Single objects ---- */

static tw_status prepare_probe(void *context, s3_call *c, tw_error *error)
{
    const s3_search *search = context;
    c->kind = CALL_PROBE;
    buffer_set(&c->key, search->keys[c->number]);
    return TW_OK;
}

static tw_status finish_probe(void *context, s3_call *c, tw_status outcome, tw_error *error)
{
    s3_search *search = context;
    search->failed = &search->keys[c->number];
    TRY(outcome);
    s3_object o = {*search->failed, buffer_slice(&c->reply_etag), c->range_total, 0};
    if (o.size >= LISTED_OBJECT_BYTES || o.etag.size > LISTED_ETAG_BYTES ||
        !http_is_printable(o.etag)) {
        return fail(error, TW_IO, "the server gives no proper size or ETag; check the endpoint");
    }
    search->failed = NULL;
    return search->visit(search->context, &o, false, error);
}

tw_status s3_find(s3_session *s, s3_search *search, tw_error *error)
{
    return session_run(s, &(s3_work){search->count, prepare_probe, finish_probe, search}, error);
}
