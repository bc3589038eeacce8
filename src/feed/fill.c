#include "feed/fill.h"

#include <inttypes.h>

#define WINDOW_ALIGN 16
#define NOT_IN_WINDOW UINT64_MAX

/* Looking a random sample up is a cache miss, so it starts this many samples ahead. */
#define PREFETCH_SAMPLES 24

static tw_status transfer(filler *f, tw_error *error)
{
    tw_status status = f->ranges.failed ? fail_memory(error)
                                        : engine_read(&f->feed->engine, f->lane, &f->feed->route,
                                                      BUFFER_ITEMS(f->ranges, range),
                                                      BUFFER_COUNT(f->ranges, range), error);
    buffer_clear(&f->ranges);
    return status;
}

static uint64_t bytes_in_window(const samples *s, uint32_t sample, unsigned column)
{
    uint64_t bytes = samples_bytes(s, sample, column);
    return s->arrays.is_cut ? bytes : align_up(bytes, WINDOW_ALIGN);
}

/* Gives a place to each sample that is not marked as left out. Returns the bytes that they take. */
static uint64_t lay_out(const feed *fd, window *w)
{
    const samples *s = &fd->samples;
    const uint32_t *numbers = BUFFER_ITEMS(w->samples, uint32_t);
    uint64_t *places = BUFFER_ITEMS(w->places, uint64_t);
    uint32_t count = w->shuffle.size;
    uint64_t end = 0;
    uint64_t load_end = 0;
    buffer_clear(&w->loads);
    for (uint32_t i = 0, load_first = 0; i < count; i++) {
        if (w->has_gaps && places[i] == NOT_IN_WINDOW) {
            continue;
        }
        if (end >= load_end || i - load_first >= fd->load_samples) {
            buffer_append(&w->loads, &i, sizeof i);
            load_end = end + fd->load_bytes;
            load_first = i;
        }
        for (unsigned column = 0; column < s->columns; column++) {
            places[(size_t)column * count + i] = end;
            end += bytes_in_window(s, numbers[i], column);
        }
    }
    buffer_append(&w->loads, &count, sizeof count);
    return end;
}

static unsigned size_class(uint64_t bytes)
{
    return 63 - (unsigned)__builtin_clzll(bytes | 1);
}

/* Keeps the smallest samples that fit, going by powers of two, as large ones read well singly. */
static void leave_out_largest(const feed *fd, window *w)
{
    const samples *s = &fd->samples;
    uint64_t *sizes = BUFFER_ITEMS(w->places, uint64_t);
    uint64_t class_bytes[64] = {0};
    for (uint32_t i = 0; i < w->shuffle.size; i++) {
        sizes[i] = 0;
        for (unsigned column = 0; column < s->columns; column++) {
            sizes[i] += bytes_in_window(s, BUFFER_ITEMS(w->samples, uint32_t)[i], column);
        }
        class_bytes[size_class(sizes[i])] += sizes[i];
    }
    uint64_t room = fd->window_bytes_max;
    for (size_t i = 0; i < COUNT_OF(class_bytes); i++) {
        class_bytes[i] = MIN(class_bytes[i], room);
        room -= class_bytes[i];
    }
    for (uint32_t i = 0; i < w->shuffle.size; i++) {
        uint64_t *class_room = &class_bytes[size_class(sizes[i])];
        if (sizes[i] <= *class_room) {
            *class_room -= sizes[i];
        } else {
            sizes[i] = NOT_IN_WINDOW;
        }
    }
    w->has_gaps = true;
}

tw_status fill_plan_window(filler *f, window *w, uint64_t number, tw_error *error)
{
    const feed *fd = f->feed;
    const order *o = &fd->order;
    w->first_position = order_batch_start(o, number * o->now.window_batches);
    order_shuffle_window(o, number, &w->shuffle);
    size_t count = w->shuffle.size;

    buffer_clear(&w->samples);
    buffer_clear(&w->places);
    uint32_t *numbers = buffer_extend(&w->samples, count * sizeof *numbers);
    if (!numbers || !buffer_extend(&w->places, count * fd->samples.columns * sizeof(uint64_t))) {
        return fail_memory(error);
    }
    order_samples(o, w->first_position, count, numbers);
    w->has_gaps = false;
    uint64_t size = lay_out(fd, w);
    if (size > fd->window_bytes_max) {
        leave_out_largest(fd, w);
        size = lay_out(fd, w);
    }
    if (w->loads.failed) {
        return fail_memory(error);
    }
    return device_reserve(fd->engine.gpu, &w->memory, size, error);
}

static const uint64_t *places_of(const window *w, unsigned column)
{
    return BUFFER_ITEMS(w->places, uint64_t) + (size_t)column * w->shuffle.size;
}

static bool is_left_out(const window *w, uint32_t position)
{
    return w->has_gaps && places_of(w, 0)[position] == NOT_IN_WINDOW;
}

tw_status fill_window(filler *f, const window *w, size_t load, tw_error *error)
{
    const uint32_t *loads = BUFFER_ITEMS(w->loads, uint32_t) + load;
    buffer_clear(&f->ranges);
    for (uint32_t first = loads[0], end = first; first < loads[1]; first = ++end) {
        while (end < loads[1] && !is_left_out(w, end)) {
            end++;
        }
        for (unsigned column = 0; column < f->feed->samples.columns; column++) {
            TRY(samples_add_ranges(
                &f->feed->samples, column, BUFFER_ITEMS(w->samples, uint32_t) + first,
                places_of(w, column) + first, end - first, w->memory.address, &f->ranges, error));
        }
    }
    return transfer(f, error);
}

static void choose_from_window(const window *w, uint64_t start, uint32_t count, uint32_t *numbers,
                               uint32_t *chosen)
{
    for (uint32_t i = 0; i < count; i++) {
        chosen[i] = (uint32_t)(start + i - w->first_position);
    }
    permutation_apply(&w->shuffle, chosen, count);
    for (uint32_t i = 0; i < count; i++) {
        numbers[i] = BUFFER_ITEMS(w->samples, uint32_t)[chosen[i]];
    }
}

/* write_header for the usual case, which runs at tens of millions of samples a second. */
static uint64_t write_plain_header(const samples *s, const uint32_t *numbers, uint32_t count,
                                   int64_t *header)
{
    const dataset *d = s->dataset;
    int64_t *offsets = batch_header_offsets(header, count, 0);
    uint64_t bytes = 0;
    offsets[0] = 0;
    for (uint32_t i = 0; i < count; i++) {
        dataset_prefetch(d, numbers[MIN(i + PREFETCH_SAMPLES, count - 1)]);
        bytes += dataset_sample_bytes(d, numbers[i]);
        offsets[i + 1] = (int64_t)bytes;
        header[i] = numbers[i];
        header[count + i] = labels_of(&s->labels, numbers[i]);
    }
    return bytes;
}

/* Writes the index, the labels and each column's offsets, and gives each column's size. */
static void write_header(const samples *s, const uint32_t *numbers, uint32_t count, int64_t *header,
                         uint32_t *objects, uint64_t *bytes)
{
    if (s->are_objects) {
        memcpy(objects, numbers, count * sizeof *objects);
        *bytes = write_plain_header(s, numbers, count, header);
        return;
    }
    for (unsigned column = 0; column < s->columns; column++) {
        int64_t *offsets = batch_header_offsets(header, count, column);
        offsets[0] = 0;
        for (uint32_t i = 0; i < count; i++) {
            offsets[i + 1] = offsets[i] + (int64_t)samples_bytes(s, numbers[i], column);
        }
        bytes[column] = (uint64_t)offsets[count];
    }
    for (uint32_t i = 0; i < count; i++) {
        objects[i] = samples_object(s, numbers[i], 0);
        header[i] = numbers[i];
        header[count + i] = labels_of(&s->labels, objects[i]);
    }
}

static void copy_from_window(const window *w, unsigned column, const uint32_t *chosen,
                             const uint64_t *offsets, uint32_t count, uint64_t base, buffer *ranges)
{
    const uint64_t *places = places_of(w, column);
    for (uint32_t i = 0; i < count; i++) {
        __builtin_prefetch(&places[chosen[MIN(i + PREFETCH_SAMPLES, count - 1)]]);
        ranges_add_copy(ranges, w->memory.address + places[chosen[i]], base + offsets[i],
                        offsets[i + 1] - offsets[i]);
    }
}

/* A batch whose samples are chosen, and that has no memory yet. */
typedef struct batch_plan {
    uint32_t count;
    uint32_t *numbers;
    uint32_t *chosen; /* their places in the window */
    uint32_t *objects;
    size_t header_at; /* in the filler's `headers` */
    uint64_t bytes[COLUMNS_MAX];
} batch_plan;

static int64_t *header_of(const filler *f, size_t header_at)
{
    return (int64_t *)(void *)(f->headers.host + header_at);
}

static tw_status plan_batch(filler *f, const window *w, uint64_t number, size_t header_at,
                            batch_plan *plan, tw_error *error)
{
    const order *o = &f->feed->order;
    uint64_t start = order_batch_start(o, number);
    size_t count = order_batch_start(o, number + 1) - start;
    buffer_clear(&f->chosen);
    uint32_t *numbers = buffer_extend(&f->chosen, 3 * count * sizeof *numbers);
    if (!numbers) {
        return fail_memory(error);
    }
    *plan = (batch_plan){(uint32_t)count, numbers, numbers + count, numbers + 2 * count, header_at};
    if (w) {
        choose_from_window(w, start, plan->count, numbers, plan->chosen);
    } else {
        order_samples(o, start, count, numbers);
    }
    write_header(&f->feed->samples, numbers, plan->count, header_of(f, header_at), plan->objects,
                 plan->bytes);
    return TW_OK;
}

static tw_status add_column(filler *f, const window *w, const batch_plan *plan, unsigned column,
                            uint64_t base, tw_error *error)
{
    samples *s = &f->feed->samples;
    const uint64_t *offsets =
        (const uint64_t *)batch_header_offsets(header_of(f, plan->header_at), plan->count, column);
    if (!w) {
        return samples_add_ranges(s, column, plan->numbers, offsets, plan->count, base, &f->ranges,
                                  error);
    }
    if (!w->has_gaps) {
        copy_from_window(w, column, plan->chosen, offsets, plan->count, base, &f->ranges);
        return TW_OK;
    }
    for (uint32_t i = 0; i < plan->count; i++) {
        if (is_left_out(w, plan->chosen[i])) {
            TRY(samples_add_ranges(s, column, plan->numbers + i, offsets + i, 1, base, &f->ranges,
                                   error));
        } else {
            copy_from_window(w, column, plan->chosen + i, offsets + i, 1, base, &f->ranges);
        }
    }
    return TW_OK;
}

static tw_status add_batch(filler *f, const window *w, const batch_plan *plan, tw_batch *batch,
                           tw_error *error)
{
    const samples *s = &f->feed->samples;
    buffer_clear(&batch->objects);
    buffer_append(&batch->objects, plan->objects, plan->count * sizeof *plan->objects);
    if (batch->objects.failed) {
        return fail_memory(error);
    }
    batch_shape(batch, plan->count, s->columns, plan->bytes, samples_have_labels(s));
    if (s->arrays.type.dtype) {
        batch_set_type(batch, &s->arrays.type, false);
    }
    ranges_add_copy(&f->ranges, f->headers.address + plan->header_at, batch->memory.address,
                    batch_header_bytes(plan->count, s->columns));
    for (unsigned column = 0; column < s->columns; column++) {
        TRY(add_column(f, w, plan, column, (uintptr_t)batch->columns[column].data, error));
    }
    return TW_OK;
}

/* The kernel would grant the memory, and kill the process when it is filled. */
static tw_status fail_too_large(const samples *s, const batch_plan *plan, uint64_t size,
                                tw_error *error)
{
    uint32_t largest = plan->numbers[0];
    for (uint32_t i = 1; i < plan->count; i++) {
        if (samples_bytes(s, plan->numbers[i], 0) > samples_bytes(s, largest, 0)) {
            largest = plan->numbers[i];
        }
    }
    error_set(error, TW_NO_MEMORY,
              "the batch with this sample takes %" PRIu64 " MiB, more than this machine's memory; "
              "lower the batch size, or leave the largest samples out",
              size / MIB);
    return samples_blame(s, largest, 0, TW_NO_MEMORY, error);
}

/* Takes memory for a planned batch. Without `wait`, `*batch` stays NULL if it is not admitted. */
static tw_status take_batch(filler *f, const batch_plan *plan, uint64_t number, bool wait,
                            tw_batch **batch, tw_error *error)
{
    feed *fd = f->feed;
    uint64_t size = batch_memory_bytes(plan->count, fd->samples.columns, plan->bytes);
    if (size > fd->batch_bytes_max) {
        return wait ? fail_too_large(&fd->samples, plan, size, error) : TW_OK;
    }
    uint64_t decoded_bytes = fd->images ? plan->count * images_bytes(fd->images) : 0;
    if (!f->admit(f->admit_context, number, size + decoded_bytes, wait)) {
        return wait ? fail_cancelled(error) : TW_OK;
    }
    return pool_take(fd->images ? fd->undecoded : fd->pool, size, &fd->engine.cancelled, batch,
                     error);
}

static tw_status reserve_shared(const gpu *g, shared_memory *memory, size_t size, tw_error *error)
{
    if (memory->host && memory->size >= size) {
        return TW_OK;
    }
    shared_free(g, memory);
    return shared_allocate(g, 2 * size + 1, memory, error);
}

/* Reads a column of a filled batch on the host: the labels, or else the .npy headers. */
static tw_status read_column(filler *f, const tw_batch *batch, int64_t *header, unsigned column,
                             tw_error *error)
{
    const samples *s = &f->feed->samples;
    const tw_field *filled = &batch->columns[column];
    TRY(reserve_shared(f->feed->engine.gpu, &f->column, filled->bytes, error));
    ranges_add_copy(&f->ranges, (uintptr_t)filled->data, f->column.address, filled->bytes);
    TRY(transfer(f, error));
    uint32_t count = batch->view.count;
    const int64_t *offsets = batch_header_offsets(header, count, column);
    for (uint32_t i = 0; i < count; i++) {
        slice text = {f->column.host + offsets[i], (size_t)(offsets[i + 1] - offsets[i])};
        tw_status status = column < s->fields.count
                               ? fields_parse_label(text, &header[count + i], error)
                               : arrays_check_header(&s->arrays, text, error);
        TRY(samples_blame(s, (uint32_t)header[i], column, status, error));
    }
    return TW_OK;
}

/* Leaves in `*taken` how many of the batches it has taken, also after a failure. */
static tw_status fill_undecoded(filler *f, const window *w, uint64_t first, tw_batch **batches,
                                size_t count, size_t *taken, tw_error *error)
{
    const samples *s = &f->feed->samples;
    size_t header_bytes = batch_header_bytes(order_batch_start(&f->feed->order, 1), s->columns);
    TRY(reserve_shared(f->feed->engine.gpu, &f->headers, count * header_bytes, error));
    buffer_clear(&f->ranges);
    for (size_t i = 0; i < count; i++) {
        batch_plan plan;
        tw_batch *batch = NULL;
        TRY(plan_batch(f, w, first + i, i * header_bytes, &plan, error));
        /* Only the first may wait: the room may have to come from those before it. */
        TRY(take_batch(f, &plan, first + i, i == 0, &batch, error));
        if (!batch) {
            break;
        }
        batches[(*taken)++] = batch;
        TRY(add_batch(f, w, &plan, batch, error));
    }
    TRY(transfer(f, error));
    for (size_t i = 0; i < *taken; i++) {
        int64_t *header = header_of(f, i * header_bytes);
        if (samples_have_headers(s)) {
            TRY(read_column(f, batches[i], header, s->columns - 1, error));
        }
        if (s->fields.labelled) {
            TRY(read_column(f, batches[i], header, s->fields.label, error));
            /* This goes with the next transfer. */
            ranges_add_copy(&f->ranges, f->headers.address + i * header_bytes,
                            batches[i]->memory.address,
                            batch_header_bytes(batches[i]->view.count, s->columns));
        }
    }
    return f->ranges.size > 0 || f->ranges.failed ? transfer(f, error) : TW_OK;
}

tw_status fill_batches(filler *f, const window *w, uint64_t first, tw_batch **batches,
                       size_t *count, tw_error *error)
{
    feed *fd = f->feed;
    size_t taken = 0;
    tw_status status = fill_undecoded(f, w, first, batches, *count, &taken, error);
    if (status == TW_OK && fd->images) {
        tw_batch *undecoded = batches[0];
        batches[0] = NULL;
        status = images_decode(fd->images, fd->order.seed, undecoded, fd->pool, batches, error);
        tw_batch_release(undecoded);
    }
    *count = taken;
    while (status != TW_OK && taken > 0) {
        tw_batch_release(batches[--taken]);
    }
    return status;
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
    shared_free(f->feed->engine.gpu, &f->column);
    buffer_free(&f->ranges);
    buffer_free(&f->chosen);
}
