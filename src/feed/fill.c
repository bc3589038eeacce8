#include "feed/fill.h"

#define WINDOW_ALIGN 16

/* Looking a random sample up is a cache miss, so it starts this many samples ahead. */
#define PREFETCH_SAMPLES 24

static tw_status transfer(filler *f, tw_error *error)
{
    if (f->ranges.failed) {
        return fail_memory(error);
    }
    return engine_read(&f->feed->engine, f->lane, &f->feed->route, BUFFER_ITEMS(f->ranges, range),
                       BUFFER_COUNT(f->ranges, range), error);
}

tw_status fill_plan_window(filler *f, window *w, uint64_t number, tw_error *error)
{
    const order *o = &f->feed->order;
    w->first_position = order_batch_start(o, number * o->window_batches);
    uint32_t count =
        (uint32_t)(order_batch_start(o, (number + 1) * o->window_batches) - w->first_position);
    order_shuffle_window(o, number, count, &w->shuffle);

    /* A load leaves room in the lane's slot for the padding of direct reads. */
    uint64_t load_bytes = f->feed->engine.slot_bytes * 3 / 4;
    uint64_t end = 0;
    uint64_t load_end = 0;
    buffer_clear(&w->samples);
    buffer_clear(&w->places);
    buffer_clear(&w->loads);
    uint32_t *samples = buffer_extend(&w->samples, count * sizeof *samples);
    uint64_t *places = buffer_extend(&w->places, count * sizeof *places);
    if (!samples || !places) {
        return fail_memory(error);
    }
    order_samples(o, w->first_position, count, samples);
    for (uint32_t i = 0; i < count; i++) {
        if (end >= load_end) {
            buffer_append(&w->loads, &i, sizeof i);
            load_end = end + load_bytes;
        }
        places[i] = end;
        end += align_up(dataset_sample_bytes(f->feed->dataset, samples[i]), WINDOW_ALIGN);
    }
    buffer_append(&w->loads, &count, sizeof count);
    if (w->loads.failed) {
        return fail_memory(error);
    }
    return device_reserve(f->feed->engine.gpu, &w->memory, end, error);
}

tw_status fill_window(filler *f, const window *w, size_t load, tw_error *error)
{
    const uint32_t *loads = BUFFER_ITEMS(w->loads, uint32_t);
    buffer_clear(&f->ranges);
    for (uint32_t i = loads[load]; i < loads[load + 1]; i++) {
        ranges_add_sample(&f->ranges, f->feed->dataset, BUFFER_ITEMS(w->samples, uint32_t)[i],
                          w->memory.address + BUFFER_ITEMS(w->places, uint64_t)[i]);
    }
    return transfer(f, error);
}

static void choose_from_window(const window *w, uint64_t start, uint32_t count, uint32_t *samples,
                               uint64_t *places)
{
    for (uint32_t i = 0; i < count; i++) {
        samples[i] = (uint32_t)(start + i - w->first_position);
    }
    permutation_apply(&w->shuffle, samples, count);
    for (uint32_t i = 0; i < count; i++) {
        places[i] = BUFFER_ITEMS(w->places, uint64_t)[samples[i]];
        samples[i] = BUFFER_ITEMS(w->samples, uint32_t)[samples[i]];
    }
}

/* Writes the offsets, index and labels to `header`, and returns the size of the data. */
static uint64_t write_header(const feed *fd, const uint32_t *samples, uint32_t count,
                             int64_t *header)
{
    int64_t *index = header + count + 1;
    uint64_t bytes = 0;
    header[0] = 0;
    for (uint32_t i = 0; i < count; i++) {
        dataset_prefetch(fd->dataset, samples[MIN(i + PREFETCH_SAMPLES, count - 1)]);
        bytes += dataset_sample_bytes(fd->dataset, samples[i]);
        header[i + 1] = (int64_t)bytes;
        index[i] = samples[i];
        index[count + i] = labels_of(&fd->labels, samples[i]);
    }
    return bytes;
}

static tw_status add_batch(filler *f, const window *w, uint64_t number, tw_batch *batch,
                           size_t header_at, tw_error *error)
{
    const feed *fd = f->feed;
    uint64_t start = order_batch_start(&fd->order, number);
    uint32_t count = (uint32_t)(order_batch_start(&fd->order, number + 1) - start);
    buffer_clear(&batch->samples);
    buffer_clear(&f->places);
    uint32_t *samples = buffer_extend(&batch->samples, count * sizeof *samples);
    uint64_t *places = buffer_extend(&f->places, count * sizeof *places);
    if (!samples || !places) {
        return fail_memory(error);
    }
    if (w) {
        choose_from_window(w, start, count, samples, places);
    } else {
        order_samples(&fd->order, start, count, samples);
    }
    int64_t *offsets = (int64_t *)(void *)(f->headers.host + header_at);
    uint64_t bytes = write_header(fd, samples, count, offsets);
    TRY(batch_shape(batch, count, bytes, fd->labels.folders > 0, error));

    ranges_add_copy(&f->ranges, f->headers.address + header_at, batch->memory.address,
                    batch_header_bytes(count));
    for (uint32_t i = 0; i < count; i++) {
        uint64_t target = (uintptr_t)batch->view.data + (uint64_t)offsets[i];
        if (w) {
            ranges_add_copy(&f->ranges, w->memory.address + places[i], target,
                            (uint64_t)(offsets[i + 1] - offsets[i]));
        } else {
            ranges_add_sample(&f->ranges, fd->dataset, samples[i], target);
        }
    }
    return TW_OK;
}

tw_status fill_batches(filler *f, const window *w, uint64_t first, tw_batch **batches, size_t count,
                       tw_error *error)
{
    const gpu *g = f->feed->engine.gpu;
    size_t header_bytes = batch_header_bytes(order_batch_start(&f->feed->order, 1));
    if (f->headers.size < count * header_bytes) {
        shared_free(g, &f->headers);
        TRY(shared_allocate(g, count * header_bytes, &f->headers, error));
    }
    buffer_clear(&f->ranges);
    for (size_t i = 0; i < count; i++) {
        TRY(add_batch(f, w, first + i, batches[i], i * header_bytes, error));
    }
    return transfer(f, error);
}

void window_free(const gpu *g, window *w)
{
    device_free(g, &w->memory);
    buffer_free(&w->samples);
    buffer_free(&w->places);
    buffer_free(&w->loads);
}

void filler_close(filler *f)
{
    shared_free(f->feed->engine.gpu, &f->headers);
    buffer_free(&f->ranges);
    buffer_free(&f->places);
}
