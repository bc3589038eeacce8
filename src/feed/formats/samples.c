#include "feed/formats/samples.h"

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

uint32_t samples_object(const samples *s, uint64_t sample, unsigned column)
{
    uint32_t object = 0;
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
