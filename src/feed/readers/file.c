#include "feed/readers/file.h"

#include "feed/formats/names.h"

#include <inttypes.h>

tw_status file_open(tw_file *f, const dataset *d, uint32_t object, host_reader *reader,
                    interrupter stop, tw_error *error)
{
    f->dataset = d;
    f->object = object;
    f->size = dataset_sample_bytes(d, object);
    f->reader = reader;
    f->stop = stop;
    f->failure.status = TW_OK;
    slice name;
    TRY(name_of_object(d, object, f->name, &name, error));
    memmove(f->name, name.data, name.size + 1);
    return TW_OK;
}

tw_status file_open_sibling(const tw_file *f, slice name, tw_file *sibling, tw_error *error)
{
    for (uint64_t low = 0, high = f->dataset->count; low < high;) {
        uint64_t middle = (low + high) / 2;
        TRY(file_open(sibling, f->dataset, (uint32_t)middle, f->reader, f->stop, error));
        int order = slice_compare(slice_of(sibling->name), name);
        if (order == 0) {
            return TW_OK;
        }
        *(order < 0 ? &low : &high) = middle + (order < 0);
    }
    return fail(error, TW_NOT_FOUND, "%.*s is missing", SLICE_ARG(name));
}

static tw_status read_ranges(tw_file *f, const tw_range *ranges, size_t count, tw_error *error)
{
    TRY(interrupter_check(f->stop, error));
    return host_reader_read_many(f->reader, f->object, ranges, count, error);
}

tw_status tw_file_read(tw_file *f, const tw_range *ranges, size_t count, tw_error *error)
{
    for (const tw_range *r = ranges; r < ranges + count; r++) {
        if (r->offset > f->size || r->size > f->size - r->offset) {
            return fail(error, TW_CORRUPT,
                        "the file is cut short: it has %" PRIu64 " bytes, but %" PRIu64
                        " are expected at %" PRIu64,
                        f->size, r->size, r->offset);
        }
    }
    if (f->failure.status == TW_OK) {
        f->failure.status = read_ranges(f, ranges, count, &f->failure);
    }
    return f->failure.status == TW_OK ? TW_OK : error_copy(error, &f->failure);
}

tw_status file_read(tw_file *f, uint64_t offset, size_t size, void *to, tw_error *error)
{
    return tw_file_read(f, &(tw_range){offset, size, to}, 1, error);
}

uint64_t tw_file_size(const tw_file *f)
{
    return f->size;
}

uint64_t tw_file_version(const tw_file *f)
{
    return keys_serial(f->dataset->keys) << 32 | f->object;
}

const char *tw_file_name(const tw_file *f)
{
    return f->name;
}

tw_status file_blame(const tw_file *f, tw_status status, tw_error *error)
{
    if (status != TW_OK && f->failure.status != TW_OK) {
        return error_copy(error, &f->failure);
    }
    return dataset_blame(f->dataset, f->object, status, error);
}
