#include "store/write/copy.h"

#include "base/clock.h"
#include "store/format/metadata.h"
#include "store/write/changes.h"

/* About what a copy's description takes in a segment, beside its key. */
#define DESCRIPTION_BYTES 256

typedef struct copying {
    const object_copy *copies;
    size_t count;
    bool move;
    catalog_rows sources;
    buffer metadata;
} copying;

static bool is_onto_itself(const object_copy *copy)
{
    return slice_equal(copy->from.bucket, copy->to.bucket) &&
           slice_equal(copy->from.key, copy->to.key);
}

/* All are read before any is written, since one copy's target may be another's source. */
static tw_status read_sources(copying *job, catalog *c, tw_error *error)
{
    buffer_clear(&job->sources.data);
    for (const object_copy *copy = job->copies; copy < job->copies + job->count; copy++) {
        object o;
        bool found = false;
        TRY(catalog_find_url(c, copy->from, &o, &found, error));
        if (!found) {
            return fail(error, TW_NOT_FOUND, URL_FORMAT ": no such object", URL_ARG(copy->from));
        }
        rows_add(&job->sources, o.key, o.record);
    }
    return job->sources.data.failed ? fail_memory(error) : TW_OK;
}

static tw_status copy_all(void *context, transaction *t, tw_error *error)
{
    copying *job = context;
    TRY(read_sources(job, t->catalog, error));
    for (size_t i = 0; job->move && i < job->count; i++) {
        if (!is_onto_itself(&job->copies[i])) {
            TRY(transaction_delete(t, job->copies[i].from, error));
        }
    }
    cursor sources = {buffer_slice(&job->sources.data), false};
    for (const object_copy *copy = job->copies; copy < job->copies + job->count; copy++) {
        object o;
        TRY(rows_next(&sources, &o, error));
        if (is_onto_itself(copy)) {
            continue;
        }
        buffer_clear(&job->metadata);
        metadata_add_some(&job->metadata, o.facts.metadata, ~ENTRIES(ENTRY_UPLOAD));
        if (job->metadata.failed) {
            return fail_memory(error);
        }
        object_facts facts = {clock_ns(CLOCK_REALTIME), o.facts.origin, o.facts.etag,
                              buffer_slice(&job->metadata)};
        TRY(transaction_put_copy(t, copy->to, o.extents, &facts, error));
    }
    return TW_OK;
}

tw_status store_copy_objects(tw_store *store, const object_copy *copies, size_t count, bool move,
                             tw_error *error)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < count && !store->backend->replicated; i++) {
        bytes += DESCRIPTION_BYTES + copies[i].to.key.size;
    }
    TRY(store_check_writable(store, error));
    TRY(store_sync(store, error));
    copying job = {copies, count, move};
    transaction t = {store, .synced = true, .locks_fd = -1};
    tw_status status = transaction_commit(&t, bytes, copy_all, &job, error);
    transaction_close(&t);
    buffer_free(&job.sources.data);
    buffer_free(&job.metadata);
    return status;
}
