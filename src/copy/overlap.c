#include "copy/overlap.h"

#include "source/source.h"

static bool are_nested(slice a, slice b)
{
    return slice_starts_with(a, b) || slice_starts_with(b, a);
}

/* Whether names in two folders could be the same thing. */
static bool folders_overlap(const overlap_question *q, slice from, slice to)
{
    return q->single_name.data ? slice_equal(from, to) && slice_equal(q->first_name, q->single_name)
                               : are_nested(from, to);
}

typedef struct sighting {
    slice key;
    buffer facts; /* empty if it is not there */
} sighting;

static tw_status take_sighting(void *context, const s3_object *o, bool is_folder, tw_error *error)
{
    sighting *s = context;
    if (slice_equal(o->key, s->key)) {
        buffer_append(&s->facts, &o->modified_s, sizeof o->modified_s);
        buffer_add(&s->facts, o->etag);
    }
    return TW_OK;
}

/* Looks for the source's first object by the same bucket and key, on the side of `p`. */
static tw_status sight(const overlap_question *q, const place *p, buffer *facts, tw_error *error)
{
    buffer address = {0};
    buffer_printf(&address, "%s%.*s/", p->ops->prefix, SLICE_ARG(q->from->name.bucket));
    size_t key_at = address.size;
    buffer_add(&address, q->from->name.key);
    buffer_add(&address, q->first_name);
    const char *text = buffer_text(&address);
    if (address.failed) {
        buffer_free(&address);
        return fail_memory(error);
    }
    sighting s = {slice_of(text + key_at)};
    source_context with = {p->store, {task_is_cancelled, p->task}};
    source_listing listing = {.by_folder = true, .visit = take_sighting, .context = &s};
    tw_status status = source_of(text)->list(&with, text, &listing, error);
    *facts = s.facts;
    buffer_free(&address);
    return status == TW_NOT_FOUND ? TW_OK : status;
}

/* An S3 endpoint may be a server of this very store. */
static tw_status check_aliases(const overlap_question *q, tw_error *error)
{
    buffer here = {0};
    buffer there = {0};
    tw_status status = sight(q, q->from, &here, error);
    status = status == TW_OK ? sight(q, q->to, &there, error) : status;
    if (status == TW_OK && here.size > 0 &&
        slice_equal(buffer_slice(&here), buffer_slice(&there))) {
        status = fail(error, TW_INVALID,
                      "%s and %s seem to be the same objects, as the S3 endpoint serves this "
                      "store; nothing was changed",
                      q->from->address, q->to->address);
    }
    buffer_free(&here);
    buffer_free(&there);
    return status;
}

static bool holds_store(const place *folder, const place *other)
{
    return folder->root.size > 0 && other->root.size > 0 && other->ops->owns_root &&
           are_nested(buffer_slice(&other->root), buffer_slice(&folder->root));
}

tw_status overlap_check(const overlap_question *q, tw_error *error)
{
    const place *from = q->from;
    const place *to = q->to;
    bool by_keys = from->ops->has_buckets && to->ops->has_buckets &&
                   slice_equal(from->name.bucket, to->name.bucket) &&
                   folders_overlap(q, from->name.key, to->name.key);
    bool by_paths = !from->ops->has_buckets && from->ops == to->ops &&
                    folders_overlap(q, buffer_slice(&from->root), buffer_slice(&to->root));
    if (from->ops == to->ops && (by_keys || by_paths)) {
        return fail(error, TW_INVALID,
                    "%s and %s: the source and the destination are the same, or one is inside the "
                    "other",
                    from->address, to->address);
    }
    if (q->removes && !q->single_name.data && from->ops != to->ops &&
        (holds_store(from, to) || holds_store(to, from))) {
        return fail(error, TW_INVALID,
                    "%s holds the store's own files, which this would remove; name a folder "
                    "without them",
                    holds_store(from, to) ? from->address : to->address);
    }
    return by_keys && q->removes ? check_aliases(q, error) : TW_OK;
}
