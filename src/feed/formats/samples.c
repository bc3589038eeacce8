#include "feed/formats/samples.h"

#include "source/dataset_manifest.h"

#define NEED_OBJECTS 1024

void samples_close(samples *s)
{
    samples_end_reading(s);
    slicer_free(&s->slicer);
    buffer_free(&s->index);
    buffer_free(&s->fields.members);
    buffer_free(&s->warning);
    labels_free(&s->labels);
    dataset_close(s->source ? NULL : s->dataset);
}

void samples_count_objects(samples *s)
{
    const field_set *f = &s->fields;
    s->count = f->count > 0 ? fields_samples(f) : s->dataset->count;
    s->bytes = s->dataset->bytes - s->dataset->extra_bytes;
    s->columns = MAX(f->count, 1);
    s->older_layout = f->has_dotted_stems ? "left out names with several dots" : NULL;
}

static tw_status check_members(const dataset *d, const uint64_t *objects, size_t count,
                               tw_error *error)
{
    for (size_t i = 0; i < count; i++) {
        if (objects[i] >= d->count) {
            return fail_damaged_manifest(error);
        }
    }
    return TW_OK;
}

/* The samples have NEED_OBJECTS objects at most. */
static tw_status need_members(const samples *s, const uint64_t *numbers, size_t count,
                              tw_error *error)
{
    paged *pages = s->dataset->pages;
    size_t size = s->fields.count * sizeof(uint64_t);
    uint64_t start = paged_offset(pages, s->fields.members.data);
    buffer missing = {0};
    for (size_t i = 0; i < count; i++) {
        manifest_want(&pages->manifest, start + numbers[i] * size, size, &missing);
    }
    TRY(paged_fill(pages, &missing, error));
    uint64_t objects[NEED_OBJECTS];
    for (size_t i = 0; i < count; i++) {
        memcpy(objects + i * s->fields.count, s->fields.members.data + numbers[i] * size, size);
    }
    TRY(check_members(s->dataset, objects, count * s->fields.count, error));
    return dataset_need(s->dataset, objects, count * s->fields.count, error);
}

tw_status samples_need(const samples *s, const uint64_t *numbers, size_t count, tw_error *error)
{
    if (!s->is_paged) {
        return TW_OK;
    }
    if (s->fields.count == 0) {
        return dataset_need(s->dataset, numbers, count, error);
    }
    for (size_t at = 0, step = NEED_OBJECTS / s->fields.count; at < count; at += step) {
        TRY(need_members(s, numbers + at, MIN(count - at, step), error));
    }
    return TW_OK;
}

tw_status samples_need_all(samples *s, tw_error *error)
{
    const dataset *d = s->dataset;
    const buffer *members = &s->fields.members;
    if (s->is_paged) {
        TRY(paged_need(d->pages, paged_offset(d->pages, members->data), members->size, error));
        TRY(check_members(d, BUFFER_ITEMS(*members, uint64_t), BUFFER_COUNT(*members, uint64_t),
                          error));
        TRY(dataset_need_all(d, error));
    }
    s->is_paged = false;
    return TW_OK;
}

tw_status samples_read(samples *s, uint64_t object, uint64_t offset, size_t size, void *to,
                       tw_error *error)
{
    if (!s->is_reading) {
        s->is_reading = true;
        TRY(host_reader_open(&s->reader, s->dataset, s->stop, error));
    }
    return host_reader_read(&s->reader, object, offset, size, to, error);
}

void samples_end_reading(samples *s)
{
    if (s->is_reading) {
        host_reader_close(&s->reader);
        s->is_reading = false;
    }
}

tw_status samples_prepare_slicer(samples *s, tw_error *error)
{
    s->slicer.dataset = s->dataset;
    for (uint64_t i = 0; i < s->dataset->count; i++) {
        TRY(slicer_add_object(&s->slicer, i, true, error));
    }
    return TW_OK;
}

uint64_t samples_object(const samples *s, uint64_t sample, unsigned column)
{
    uint64_t object = 0;
    s->format->find_objects(s, (sample_run){&sample, 1, column}, &object);
    return object;
}

uint64_t samples_bytes(const samples *s, uint64_t sample, unsigned column)
{
    uint64_t bytes = 0;
    s->format->measure(s, (sample_run){&sample, 1, column}, &bytes);
    return bytes;
}

sample_extent samples_locate(const samples *s, uint64_t sample, unsigned column)
{
    if (s->format->locate) {
        return s->format->locate(s, sample, column);
    }
    return (sample_extent){samples_object(s, sample, column), 0, samples_bytes(s, sample, column)};
}

tw_status samples_blame(const samples *s, uint64_t sample, unsigned column, tw_status status,
                        tw_error *error)
{
    if (status != TW_OK && s->format->blame) {
        s->format->blame(s, sample, error);
    } else if (status != TW_OK) {
        dataset_name_sample(s->dataset, samples_object(s, sample, column), error);
    }
    return status;
}
