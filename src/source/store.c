/* The store as a source. */
#include "base/clock.h"
#include "base/io.h"
#include "source/batch.h"
#include "source/stored.h"
#include "store/format/etag.h"
#include "store/maintenance/prune.h"
#include "store/open.h"
#include "store/read/list.h"
#include "store/write/writer.h"

/* ---- Listing ---- */

static tw_status visit_page(void *context, page *p, tw_error *error)
{
    const source_listing *l = context;
    for (const object *o = p->objects; o < p->objects + p->count; o++) {
        if (p->skip.size > 0 && slice_starts_with(o->key, p->skip)) {
            continue;
        }
        slice rest = slice_from(o->key, l->prefix_size);
        const char *slash = l->by_folder ? memchr(rest.data, '/', rest.size) : NULL;
        p->skip = (slice){o->key.data, slash ? (size_t)(slash + 1 - o->key.data) : 0};
        char tag[ETAG_TEXT_BYTES];
        etag_format(&o->facts.etag, tag);
        s3_object entry = {o->key, slice_of(tag), o->size, o->facts.modified_ns / NS_PER_S};
        TRY(l->visit(l->context, slash ? &(s3_object){p->skip} : &entry, slash != NULL, error));
    }
    return TW_OK;
}

static tw_status visit_buckets(tw_store *store, const source_listing *l, tw_error *error)
{
    buffer buckets = {0};
    tw_status status = store_buckets(store, &buckets, error);
    for (size_t i = 0; status == TW_OK && i < BUFFER_COUNT(buckets, bucket_info); i++) {
        const bucket_info *bucket = &BUFFER_ITEMS(buckets, bucket_info)[i];
        s3_object entry = {slice_of(bucket->name), .modified_s = bucket->created_ns / NS_PER_S};
        if (strcmp(bucket->name, SYSTEM_BUCKET) != 0) {
            status = l->visit(l->context, &entry, true, error);
        }
    }
    buffer_free(&buckets);
    return status;
}

static tw_status list(source_context *c, const char *address, source_listing *l, tw_error *error)
{
    url prefix = {0};
    char folder[KEY_MAX_BYTES + 1];
    bool all_buckets = !l->is_folder && strcmp(address, "tw://") == 0;
    if (!all_buckets) {
        TRY(url_parse(address, &prefix, error));
    }
    prefix.key = l->is_folder ? key_as_folder(prefix.key, folder) : prefix.key;
    l->bucket = prefix.bucket;
    l->prefix_size = prefix.key.size;
    tw_store *store = NULL;
    tw_status status = tw_store_open(c->store_folder, NULL, &store, error);
    if (status == TW_OK) {
        status = all_buckets ? visit_buckets(store, l, error)
                             : list_pages(store, prefix, visit_page, l, error);
    } else if (status == TW_NOT_FOUND && !all_buckets) {
        error_prefix(error, "%s", address);
    }
    tw_store_close(store);
    if (!l->is_folder) {
        return status;
    }
    /* A store says this only once it has seen that it, or the bucket, has not been made. */
    return status == TW_NOT_FOUND ? TW_OK : source_blame(status, "cannot list ", address, error);
}

/* ---- Changes ---- */

static tw_status open_store(source_context *c, tw_error *error)
{
    tw_store_options options = {.struct_size = sizeof options, .create = true};
    store_purpose purpose = {.saves = true, .only_uploads = c->hands_over};
    return c->store ? TW_OK : store_open_for(c->store_folder, &options, purpose, &c->store, error);
}

static tw_status open_writer(source_context *c, tw_error *error)
{
    TRY(open_store(c, error));
    return c->writer ? TW_OK : tw_writer_open(c->store, &c->writer, error);
}

/* A writer may have stopped after a failure. The next write starts a new segment. */
static tw_status drop_writer_if(source_context *c, tw_status status)
{
    if (status != TW_OK) {
        tw_writer_close(c->writer);
        c->writer = NULL;
        c->batch_failed = c->in_batch;
    }
    return status;
}

static tw_status write_extents(tw_writer *writer, const source_payload *payload, tw_error *error)
{
    writer_begin_object(writer);
    uint64_t start = 0;
    do {
        uint32_t size = writer_extent_bytes(writer, payload->size - start);
        reservation place;
        TRY(writer_begin_extent(writer, size, error));
        TRY(writer_reserve(writer, &place, error));
        file_run run = {start, size, place.fd, place.offset, place.sums};
        tw_status status = payload->to_file(payload->context, &run, error);
        io_close(&place.fd);
        TRY(status);
        TRY(writer_end_extent(writer, error));
        start += size;
    } while (start < payload->size);
    return TW_OK;
}

static tw_status commit_object(source_context *c, url name, const source_payload *payload,
                               tw_error *error)
{
    TRY(open_writer(c, error));
    if (payload->is_large) {
        TRY(store_check_room(c->store, payload->size, error));
    }
    tw_status status = write_extents(c->writer, payload, error);
    if (status != TW_OK) {
        writer_discard_object(c->writer);
        return status;
    }
    object_facts facts = {.modified_ns = clock_ns(CLOCK_REALTIME)};
    TRY(etag_of_block_sums(writer_block_sums(c->writer), &facts, error));
    TRY(writer_end_object(c->writer, name, &facts, (slice){0}, error));
    return c->in_batch ? TW_OK : tw_commit(c->writer, error);
}

static tw_status write_object(source_context *c, const char *address, const source_payload *payload,
                              tw_error *error)
{
    url name;
    TRY(url_parse_object(address, &name, error));
    tw_status status = drop_writer_if(c, commit_object(c, name, payload, error));
    return source_blame(status, "", address, error);
}

static tw_status remove_object(source_context *c, const char *address, tw_error *error)
{
    slice with_end = {address, strlen(address) + 1};
    TRY(url_parse_object(address, &(url){0}, error));
    TRY(open_store(c, error));
    if (!c->in_batch) {
        return store_prune(c->store, address, error);
    }
    if (c->hands_over) {
        return fail(error, TW_INVALID, "%s: a removal cannot be handed over", address);
    }
    buffer_add(&c->removals, with_end);
    return drop_writer_if(c, c->removals.failed ? fail_memory(error) : TW_OK);
}

/* ---- Batches ---- */

tw_status batch_adopt(source_context *c, slice handover, tw_error *error)
{
    tw_status status = open_writer(c, error);
    return drop_writer_if(c, status == TW_OK ? writer_adopt(c->writer, handover, error) : status);
}

static tw_status finish_batch(source_context *c, buffer *handover, tw_error *error)
{
    if (c->batch_failed) {
        return fail(error, TW_INVALID, "a change of the batch has failed, so none is made");
    }
    if (c->writer) {
        TRY(c->hands_over ? writer_hand_over(c->writer, handover, error)
                          : tw_commit(c->writer, error));
    }
    return c->removals.size > 0 ? store_prune_all(c->store, buffer_slice(&c->removals), error)
                                : TW_OK;
}

tw_status batch_end(source_context *c, buffer *handover, tw_error *error)
{
    tw_status status = drop_writer_if(c, finish_batch(c, handover, error));
    c->in_batch = c->hands_over = c->batch_failed = false;
    buffer_free(&c->removals);
    return status;
}

const source_ops store_source = {
    .prefix = "tw://",
    .has_stamps = true,
    .open = stored_open,
    .reopen = stored_reopen,
    .list = list,
    .write = write_object,
    .remove = remove_object,
};
