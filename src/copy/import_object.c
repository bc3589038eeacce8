#include "copy/import_object.h"

#include "base/clock.h"
#include "store/format/etag.h"
#include "store/write/changes.h"

#define READ_BYTES (2 * MIB)

tw_status import_note_existing(void *context, const object *o, tw_error *error)
{
    *(existing *)context = (existing){true, o->size, o->facts.origin, o->facts.etag};
    return TW_OK;
}

static tw_status copy_extent(importer *im, const import_source *source, uint64_t start,
                             uint32_t size, tw_error *error)
{
    TRY(writer_begin_extent(im->writer, size, error));
    for (uint64_t at = 0; at < size; at += READ_BYTES) {
        slice bytes;
        TRY(source->read(source->context, start + at, MIN(size - at, READ_BYTES), &bytes, error));
        TRY(writer_append(im->writer, bytes.data, bytes.size, error));
        im->task->bytes += bytes.size;
    }
    return writer_end_extent(im->writer, error);
}

tw_status import_object(importer *im, const import_source *source, url name, const existing *old,
                        bool *unchanged, tw_error *error)
{
    object_facts facts = {.modified_ns = clock_ns(CLOCK_REALTIME),
                          .origin = source->origin,
                          .metadata = source->metadata};
    *unchanged = false;
    if (source->size <= ETAG_MD5_MAX_BYTES) {
        slice bytes;
        TRY(source->read(source->context, 0, source->size, &bytes, error));
        TRY(etag_of_bytes(bytes.data, bytes.size, &facts.etag, error));
        *unchanged = old->found && old->size == bytes.size && etag_equal(&old->etag, &facts.etag);
        im->task->bytes += *unchanged ? 0 : bytes.size;
        return *unchanged ? TW_OK : writer_put(im->writer, name, bytes, &facts, error);
    }
    writer_begin_object(im->writer);
    for (uint64_t at = 0, size = 0; at < source->size; at += size) {
        size = writer_extent_bytes(im->writer, source->size - at);
        TRY(copy_extent(im, source, at, (uint32_t)size, error));
    }
    TRY(etag_of_block_sums(writer_block_sums(im->writer), &facts, error));
    return writer_end_object(im->writer, name, &facts, (slice){0}, error);
}

tw_status import_open_store(const char *folder, slice bucket, tw_store **store, tw_error *error)
{
    tw_store_options options = {.struct_size = sizeof options, .create = true};
    TRY(tw_store_open(folder, &options, store, error));
    return store_add_bucket(*store, bucket, error);
}

slice import_prefix(slice target, bool one_object, char text[KEY_MAX_BYTES + 1], bool *is_whole_key)
{
    slice folder = key_as_folder(target, text);
    *is_whole_key = one_object && folder.size > target.size;
    return *is_whole_key ? target : folder;
}

tw_status import_conclude(importer *im, tw_status status, bool unchanged, tw_error *error)
{
    if (status != TW_OK && im->source_failed) {
        task_problem(im->task, error);
        return TW_OK;
    }
    TRY(status);
    ++*(unchanged ? &im->task->unchanged : &im->task->objects);
    return writer_is_due(im->writer) ? tw_commit(im->writer, error) : TW_OK;
}
