#include "feed/fill.h"

#include <inttypes.h>

#define SAMPLE_ALIGN 16
#define LEFT_OUT UINT64_MAX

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

/* ---- Shuffle buffers ---- */

static uint64_t *places_of(const shuffle_buffer *b, unsigned column)
{
    return BUFFER_ITEMS(b->places, uint64_t) + (size_t)column * b->shuffle.size;
}

static bool is_left_out(const shuffle_buffer *b, uint32_t position)
{
    return b->has_gaps && places_of(b, 0)[position] == LEFT_OUT;
}

/* Writes the room that each column of each sample takes where its place will be. Returns the sum.
 * Samples that are cut from one object lie back to back, so that they can be read as one. */
static uint64_t measure_all(const samples *s, shuffle_buffer *b)
{
    uint64_t padding = s->format->cuts_objects ? 0 : SAMPLE_ALIGN - 1;
    uint64_t total = 0;
    for (unsigned column = 0; column < s->columns; column++) {
        sample_run run = {BUFFER_ITEMS(b->samples, uint32_t), b->shuffle.size, column};
        uint64_t *sizes = places_of(b, column);
        s->format->measure(s, run, sizes);
        for (size_t i = 0; i < run.count; i++) {
            total += sizes[i] = (sizes[i] + padding) & ~padding;
        }
    }
    return total;
}

static uint64_t measured_bytes(const samples *s, const shuffle_buffer *b, uint32_t position)
{
    uint64_t bytes = 0;
    for (unsigned column = 0; column < s->columns; column++) {
        bytes += places_of(b, column)[position];
    }
    return bytes;
}

static unsigned size_class(uint64_t bytes)
{
    return 63 - (unsigned)__builtin_clzll(bytes | 1);
}

/* Keeps the smallest samples that fit, going by powers of two, as large ones read well singly. */
static void leave_out_largest(const feed *fd, shuffle_buffer *b)
{
    uint64_t class_bytes[64] = {0};
    for (uint32_t i = 0; i < b->shuffle.size; i++) {
        uint64_t size = measured_bytes(&fd->samples, b, i);
        class_bytes[size_class(size)] += size;
    }
    uint64_t room = fd->buffer_bytes_max;
    for (size_t i = 0; i < COUNT_OF(class_bytes); i++) {
        class_bytes[i] = MIN(class_bytes[i], room);
        room -= class_bytes[i];
    }
    for (uint32_t i = 0; i < b->shuffle.size; i++) {
        uint64_t size = measured_bytes(&fd->samples, b, i);
        uint64_t *class_room = &class_bytes[size_class(size)];
        if (size <= *class_room) {
            *class_room -= size;
        } else {
            places_of(b, 0)[i] = LEFT_OUT;
        }
    }
}

/* Turns the sizes into places, and cuts them into loads. Returns the bytes that they take. */
static uint64_t lay_out(const feed *fd, shuffle_buffer *b)
{
    uint32_t count = b->shuffle.size;
    uint64_t end = 0;
    uint64_t load_end = 0;
    buffer_clear(&b->loads);
    for (uint32_t i = 0, load_first = 0; i < count; i++) {
        if (is_left_out(b, i)) {
            continue;
        }
        if (end >= load_end || i - load_first >= fd->load_samples) {
            buffer_append(&b->loads, &i, sizeof i);
            load_end = end + fd->load_bytes;
            load_first = i;
        }
        for (unsigned column = 0; column < fd->samples.columns; column++) {
            uint64_t size = places_of(b, column)[i];
            places_of(b, column)[i] = end;
            end += size;
        }
    }
    buffer_append(&b->loads, &count, sizeof count);
    return end;
}

tw_status shuffle_buffer_plan(filler *f, shuffle_buffer *b, uint64_t number, tw_error *error)
{
    const feed *fd = f->feed;
    const order *o = &fd->order;
    b->first_position = order_batch_start(o, number * o->now.buffer_batches);
    b->padding_start = MAX(order_padding_start(o), b->first_position) - b->first_position;
    order_permute_buffer(o, number, &b->shuffle);
    size_t count = b->shuffle.size;

    buffer_clear(&b->samples);
    buffer_clear(&b->places);
    uint32_t *numbers = buffer_extend(&b->samples, count * sizeof *numbers);
    if (!numbers || !buffer_extend(&b->places, count * fd->samples.columns * sizeof(uint64_t))) {
        return fail_memory(error);
    }
    order_samples(o, b->first_position, count, numbers);
    b->has_gaps = measure_all(&fd->samples, b) > fd->buffer_bytes_max;
    if (b->has_gaps) {
        leave_out_largest(fd, b);
    }
    uint64_t size = lay_out(fd, b);
    if (b->loads.failed) {
        return fail_memory(error);
    }
    return device_reserve(fd->engine.gpu, &b->memory, size, error);
}

tw_status shuffle_buffer_load(filler *f, const shuffle_buffer *b, size_t load, tw_error *error)
{
    const uint32_t *loads = BUFFER_ITEMS(b->loads, uint32_t) + load;
    buffer_clear(&f->ranges);
    for (uint32_t first = loads[0], end = first; first < loads[1]; first = ++end) {
        while (end < loads[1] && !is_left_out(b, end)) {
            end++;
        }
        for (unsigned column = 0; column < f->feed->samples.columns; column++) {
            TRY(samples_add_ranges(
                &f->feed->samples, column, BUFFER_ITEMS(b->samples, uint32_t) + first,
                places_of(b, column) + first, end - first, b->memory.address, &f->ranges, error));
        }
    }
    return transfer(f, error);
}

/* ---- Batches ---- */

/* Moves a batch's padding to its end, and counts it. The batch keeps its samples, so a saved state
 * still tells which have been delivered. */
static uint32_t move_padding_last(const shuffle_buffer *b, uint32_t *chosen, uint32_t count)
{
    if (b->padding_start >= b->shuffle.size) {
        return 0;
    }
    uint32_t real = 0;
    for (uint32_t i = 0; i < count; i++) {
        uint32_t position = chosen[i];
        if (position < b->padding_start) {
            chosen[i] = chosen[real];
            chosen[real++] = position;
        }
    }
    return count - real;
}

/* Returns the batch's padding. */
static uint32_t choose_from_buffer(const shuffle_buffer *b, uint64_t start, uint32_t count,
                                   uint32_t *numbers, uint32_t *chosen)
{
    for (uint32_t i = 0; i < count; i++) {
        chosen[i] = (uint32_t)(start + i - b->first_position);
    }
    permutation_apply(&b->shuffle, chosen, count);
    uint32_t padding = move_padding_last(b, chosen, count);
    for (uint32_t i = 0; i < count; i++) {
        numbers[i] = BUFFER_ITEMS(b->samples, uint32_t)[chosen[i]];
    }
    return padding;
}

static void copy_from_buffer(const shuffle_buffer *b, unsigned column, const uint32_t *chosen,
                             const uint64_t *offsets, uint32_t count, uint64_t base, buffer *ranges)
{
    const uint64_t *places = places_of(b, column);
    for (uint32_t i = 0; i < count; i++) {
        __builtin_prefetch(&places[chosen[MIN(i + PREFETCH_SAMPLES, count - 1)]]);
        ranges_add_copy(ranges, b->memory.address + places[chosen[i]], base + offsets[i],
                        offsets[i + 1] - offsets[i]);
    }
}

/* A batch whose samples are chosen and measured. */
typedef struct batch_plan {
    uint32_t count;
    uint32_t padding;
    uint32_t *numbers;
    uint32_t *chosen; /* their positions in the shuffle buffer */
    uint32_t *objects;
    int64_t *header;         /* in the filler's `headers` */
    uint64_t header_address; /* the same, as the device sees it */
    uint64_t bytes[COLUMNS_MAX];
} batch_plan;

/* write_header in one pass, in which the labels are found while the sizes come from memory. */
static void write_header_of_objects(const samples *s, batch_plan *plan)
{
    const dataset *d = s->dataset;
    uint32_t count = plan->count;
    const uint32_t *numbers = memcpy(plan->objects, plan->numbers, count * sizeof *numbers);
    int64_t *header = plan->header;
    int64_t *offsets = batch_header_offsets(header, count, 0);
    int64_t end = offsets[0] = 0;
    for (uint32_t i = 0; i < count; i++) {
        dataset_prefetch(d, numbers[MIN(i + PREFETCH_SAMPLES, count - 1)]);
        offsets[i + 1] = end += (int64_t)dataset_sample_bytes(d, numbers[i]);
        header[i] = numbers[i];
        header[count + i] = labels_of(&s->labels, numbers[i]);
    }
    plan->bytes[0] = (uint64_t)end;
}

/* Writes the index, the labels and each column's offsets. */
static void write_header(const samples *s, batch_plan *plan)
{
    uint32_t count = plan->count;
    int64_t *header = plan->header;
    s->format->find_objects(s, (sample_run){plan->numbers, count}, plan->objects);
    for (uint32_t i = 0; i < count; i++) {
        header[i] = plan->numbers[i];
        header[count + i] = labels_of(&s->labels, plan->objects[i]);
    }
    for (unsigned column = 0; column < s->columns; column++) {
        uint64_t *offsets = (uint64_t *)batch_header_offsets(header, count, column);
        s->format->measure(s, (sample_run){plan->numbers, count, column}, offsets + 1);
        uint64_t end = offsets[0] = 0;
        for (uint32_t i = 1; i <= count; i++) {
            offsets[i] = end += offsets[i];
        }
        plan->bytes[column] = end;
    }
}

static void plan_batch(const feed *fd, const shuffle_buffer *b, uint64_t number, batch_plan *plan)
{
    uint64_t start = order_batch_start(&fd->order, number);
    plan->count = (uint32_t)(order_batch_start(&fd->order, number + 1) - start);
    if (b) {
        plan->padding = choose_from_buffer(b, start, plan->count, plan->numbers, plan->chosen);
    } else {
        order_samples(&fd->order, start, plan->count, plan->numbers);
        uint64_t real = MAX(order_padding_start(&fd->order), start) - start;
        plan->padding = plan->count - (uint32_t)MIN(real, plan->count);
    }
    if (fd->samples.format->is_one_to_one) {
        write_header_of_objects(&fd->samples, plan);
    } else {
        write_header(&fd->samples, plan);
    }
}

static tw_status add_column(filler *f, const shuffle_buffer *b, const batch_plan *plan,
                            unsigned column, uint64_t base, tw_error *error)
{
    samples *s = &f->feed->samples;
    const uint64_t *offsets =
        (const uint64_t *)batch_header_offsets(plan->header, plan->count, column);
    if (!b) {
        return samples_add_ranges(s, column, plan->numbers, offsets, plan->count, base, &f->ranges,
                                  error);
    }
    if (!b->has_gaps) {
        copy_from_buffer(b, column, plan->chosen, offsets, plan->count, base, &f->ranges);
        return TW_OK;
    }
    for (uint32_t i = 0; i < plan->count; i++) {
        if (is_left_out(b, plan->chosen[i])) {
            TRY(samples_add_ranges(s, column, plan->numbers + i, offsets + i, 1, base, &f->ranges,
                                   error));
        } else {
            copy_from_buffer(b, column, plan->chosen + i, offsets + i, 1, base, &f->ranges);
        }
    }
    return TW_OK;
}

static tw_status add_batch(filler *f, const shuffle_buffer *b, const batch_plan *plan,
                           tw_batch *batch, tw_error *error)
{
    const samples *s = &f->feed->samples;
    buffer_clear(&batch->objects);
    buffer_append(&batch->objects, plan->objects, plan->count * sizeof *plan->objects);
    if (batch->objects.failed) {
        return fail_memory(error);
    }
    batch_shape(batch, plan->count, s->columns, plan->bytes, samples_have_labels(s));
    batch->view.padding = plan->padding;
    ranges_add_copy(&f->ranges, plan->header_address, batch->memory.address,
                    batch_header_bytes(plan->count, s->columns));
    for (unsigned column = 0; column < s->columns; column++) {
        TRY(add_column(f, b, plan, column, (uintptr_t)batch->columns[column].data, error));
    }
    return TW_OK;
}

/* The kernel would grant the memory, and kill the process when it is filled. */
static tw_status fail_too_large(const samples *s, const batch_plan *plan, uint64_t size,
                                tw_error *error)
{
    const int64_t *offsets = batch_header_offsets(plan->header, plan->count, 0);
    uint32_t largest = 0;
    for (uint32_t i = 1; i < plan->count; i++) {
        if (offsets[i + 1] - offsets[i] > offsets[largest + 1] - offsets[largest]) {
            largest = i;
        }
    }
    error_set(error, TW_NO_MEMORY,
              "the batch with this sample takes %" PRIu64 " MiB, more than this machine's memory; "
              "lower the batch size, or leave the largest samples out",
              size / MIB);
    return samples_blame(s, plan->numbers[largest], 0, TW_NO_MEMORY, error);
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
    uint64_t decoded_bytes = plan->count * fd->decoder.output_bytes;
    if (!f->admit(f->admit_context, number, size + decoded_bytes, wait)) {
        return wait ? fail_cancelled(error) : TW_OK;
    }
    return pool_take(decoded_bytes > 0 ? fd->undecoded : fd->pool, size, &fd->engine.cancelled,
                     batch, error);
}

static tw_status reserve_shared(const gpu *g, shared_memory *memory, size_t size, tw_error *error)
{
    if (memory->host && memory->size >= size) {
        return TW_OK;
    }
    shared_free(g, memory);
    return shared_allocate(g, 2 * size + 1, memory, error);
}

/* Copies a column of a filled batch to the filler's `column`, where the host can read it. */
static tw_status fetch_column(filler *f, const tw_field *filled, tw_error *error)
{
    TRY(reserve_shared(f->feed->engine.gpu, &f->column, filled->bytes, error));
    ranges_add_copy(&f->ranges, (uintptr_t)filled->data, f->column.address, filled->bytes);
    return transfer(f, error);
}

/* Has the format judge its check column, and takes the labels from their field. */
static tw_status read_columns(filler *f, const batch_plan *plan, const tw_batch *batch,
                              tw_error *error)
{
    const samples *s = &f->feed->samples;
    uint32_t count = plan->count;
    if (s->has_check_column) {
        sample_run run = {plan->numbers, count, s->columns - 1};
        TRY(fetch_column(f, &batch->columns[run.column], error));
        TRY(s->format->check(s, run, f->column.host,
                             batch_header_offsets(plan->header, count, run.column), error));
    }
    if (!s->fields.labelled) {
        return TW_OK;
    }
    TRY(fetch_column(f, &batch->columns[s->fields.label], error));
    const int64_t *offsets = batch_header_offsets(plan->header, count, s->fields.label);
    for (uint32_t i = 0; i < count; i++) {
        slice text = {f->column.host + offsets[i], (size_t)(offsets[i + 1] - offsets[i])};
        tw_status status = fields_parse_label(text, &plan->header[count + i], error);
        TRY(samples_blame(s, plan->numbers[i], s->fields.label, status, error));
    }
    /* This goes with the next transfer. */
    ranges_add_copy(&f->ranges, plan->header_address, batch->memory.address,
                    batch_header_bytes(count, s->columns));
    return TW_OK;
}

/* Leaves in `*taken` how many of the batches it has taken, also after a failure. */
static tw_status fill_undecoded(filler *f, const shuffle_buffer *b, uint64_t first,
                                tw_batch **batches, size_t count, size_t *taken, tw_error *error)
{
    size_t most = order_batch_start(&f->feed->order, 1);
    size_t header_bytes = batch_header_bytes(most, f->feed->samples.columns);
    TRY(reserve_shared(f->feed->engine.gpu, &f->headers, count * header_bytes, error));
    buffer_clear(&f->ranges);
    buffer_clear(&f->chosen);
    uint32_t *lists = buffer_extend(&f->chosen, (count + 2) * most * sizeof *lists);
    if (!lists) {
        return fail_memory(error);
    }
    batch_plan plans[JOB_BATCHES_MAX];
    for (size_t i = 0; i < count; i++) {
        /* Only `numbers` is needed after the transfer, so the plans share the other two lists. */
        plans[i] = (batch_plan){.numbers = lists + (i + 2) * most,
                                .chosen = lists,
                                .objects = lists + most,
                                .header = (int64_t *)(void *)(f->headers.host + i * header_bytes),
                                .header_address = f->headers.address + i * header_bytes};
        plan_batch(f->feed, b, first + i, &plans[i]);
        /* Only the first may wait: the room may have to come from those before it. */
        tw_batch *batch = NULL;
        TRY(take_batch(f, &plans[i], first + i, i == 0, &batch, error));
        if (!batch) {
            break;
        }
        batches[(*taken)++] = batch;
        TRY(add_batch(f, b, &plans[i], batch, error));
    }
    TRY(transfer(f, error));
    for (size_t i = 0; i < *taken; i++) {
        TRY(read_columns(f, &plans[i], batches[i], error));
    }
    return f->ranges.size > 0 || f->ranges.failed ? transfer(f, error) : TW_OK;
}

tw_status fill_batches(filler *f, const shuffle_buffer *b, uint64_t first, tw_batch **batches,
                       size_t *count, tw_error *error)
{
    feed *fd = f->feed;
    size_t taken = 0;
    tw_status status = fill_undecoded(f, b, first, batches, *count, &taken, error);
    for (size_t i = 0; status == TW_OK && i < taken; i++) {
        status = decoder_run(&fd->decoder, fd->order.seed, fd->pool, &batches[i], error);
    }
    *count = taken;
    while (status != TW_OK && taken > 0) {
        tw_batch_release(batches[--taken]);
    }
    return status;
}

void shuffle_buffer_free(const gpu *g, shuffle_buffer *b)
{
    device_free(g, &b->memory);
    buffer_free(&b->samples);
    buffer_free(&b->places);
    buffer_free(&b->loads);
}

void filler_close(filler *f)
{
    shared_free(f->feed->engine.gpu, &f->headers);
    shared_free(f->feed->engine.gpu, &f->column);
    buffer_free(&f->ranges);
    buffer_free(&f->chosen);
}
