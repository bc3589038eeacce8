/* A shuffle buffer of samples' bytes as they are stored, in the memory of the engine's device. The
 * order goes by the mean size of a sample, so a stretch may be too large for that. Its largest
 * samples are then left out, and their batches read them from the dataset. */
#include "feed/byte_buffer.h"

#define SAMPLE_ALIGN 16
#define LEFT_OUT UINT64_MAX

static uint64_t *places_of(const shuffle_buffer *b, unsigned column)
{
    return BUFFER_ITEMS(b->places, uint64_t) + (size_t)column * b->shuffle.size;
}

static bool is_left_out(const shuffle_buffer *b, uint64_t position)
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
        sample_run run = {BUFFER_ITEMS(b->samples, uint64_t), b->shuffle.size, column};
        uint64_t *sizes = places_of(b, column);
        samples_measure(s, run, sizes);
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
    uint32_t count = (uint32_t)b->shuffle.size;
    const uint64_t *numbers = BUFFER_ITEMS(b->samples, uint64_t);
    uint64_t end = 0;
    uint64_t load_end = 0;
    buffer_clear(&b->loads);
    for (uint32_t i = 0, load_first = 0; i < count; i++) {
        if (is_left_out(b, i)) {
            continue;
        }
        /* A load ends a little early at the edge of a block, which then takes one request. */
        bool at_edge = i > 0 && numbers[i] != numbers[i - 1] + 1;
        uint64_t early_bytes = at_edge ? fd->load_bytes / 8 : 0;
        if (end + early_bytes >= load_end || i - load_first >= fd->load_samples) {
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

static tw_status plan_buffer(filler *f, shuffle_buffer *b, uint64_t number, tw_error *error)
{
    const feed *fd = f->feed;
    const order *o = &fd->order;
    TRY(shuffle_buffer_begin(fd, b, number, error));
    size_t count = b->shuffle.size;
    buffer_clear(&b->places);
    if (!buffer_extend(&b->places, count * fd->samples.columns * sizeof(uint64_t))) {
        return fail_memory(error);
    }
    order_samples(o, b->first_position, count, BUFFER_ITEMS(b->samples, uint64_t));
    TRY(shuffle_buffer_resolve(fd, b, error));
    TRY(samples_need(&fd->samples, BUFFER_ITEMS(b->samples, uint64_t), count, error));
    b->has_gaps = measure_all(&fd->samples, b) > fd->buffer_bytes_max;
    if (b->has_gaps) {
        leave_out_largest(fd, b);
    }
    uint64_t size = lay_out(fd, b);
    if (b->loads.failed) {
        return fail_memory(error);
    }
    b->load_count = BUFFER_COUNT(b->loads, uint32_t) - 1;
    return device_reserve(fd->engine.gpu, &b->memory, size, error);
}

static tw_status load_buffer(filler *f, shuffle_buffer *b, size_t load, tw_error *error)
{
    const uint32_t *loads = BUFFER_ITEMS(b->loads, uint32_t) + load;
    buffer_clear(&f->ranges);
    for (uint32_t first = loads[0], end = first; first < loads[1]; first = ++end) {
        while (end < loads[1] && !is_left_out(b, end)) {
            end++;
        }
        for (unsigned column = 0; column < f->feed->samples.columns; column++) {
            TRY(samples_add_ranges(
                &f->feed->samples, column, BUFFER_ITEMS(b->samples, uint64_t) + first,
                places_of(b, column) + first, end - first, b->memory.address, &f->ranges, error));
        }
    }
    return filler_transfer(f, error);
}

static void copy_from_buffer(const shuffle_buffer *b, unsigned column, const uint64_t *chosen,
                             const uint64_t *offsets, uint32_t count, uint64_t base, buffer *ranges)
{
    const uint64_t *places = places_of(b, column);
    for (uint32_t i = 0; i < count; i++) {
        __builtin_prefetch(&places[chosen[MIN(i + PREFETCH_SAMPLES, count - 1)]]);
        ranges_add_copy(ranges, b->memory.address + places[chosen[i]], base + offsets[i],
                        offsets[i + 1] - offsets[i]);
    }
}

tw_status plan_add_column(filler *f, const shuffle_buffer *b, const batch_plan *plan,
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

static void free_buffer(const feed *fd, shuffle_buffer *b)
{
    device_free(fd->engine.gpu, &b->memory);
    buffer_free(&b->samples);
    buffer_free(&b->index);
    buffer_free(&b->places);
    buffer_free(&b->loads);
}

const buffer_ops byte_buffers = {plan_buffer, load_buffer, free_buffer};
