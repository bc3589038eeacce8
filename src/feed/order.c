#include "feed/order.h"

/* Blocks are large enough for a disk to read at full speed, and many enough to mix a window. */
#define BLOCK_MIN_BYTES (128 * KIB)
#define BLOCK_MAX_BYTES MIB
#define WINDOW_BLOCKS 128

void order_init(order *o, const tw_loader_options *options, uint64_t samples, uint64_t mean_bytes,
                uint64_t window_bytes)
{
    *o = (order){.options = *options, .dataset_samples = samples};
    uint64_t batch_size = options->batch_size;
    o->rank_stride = options->drop_last ? samples / options->world_size
                                        : divide_up(samples, options->world_size);
    o->samples = options->drop_last ? align_down(o->rank_stride, batch_size) : o->rank_stride;
    o->batches = divide_up(o->samples, batch_size);
    if (options->shuffle == TW_SHUFFLE_BLOCKS && o->batches > 0) {
        uint64_t block_bytes =
            clamp(window_bytes / WINDOW_BLOCKS, BLOCK_MIN_BYTES, BLOCK_MAX_BYTES);
        o->block_samples = MAX(block_bytes / mean_bytes, 1);
        /* Windows are made alike, so that the last is not a small and poorly mixed one. */
        uint64_t most = MAX(window_bytes / mean_bytes / batch_size, 1);
        o->window_batches = divide_up(o->batches, divide_up(o->batches, most));
    }
}

void order_set_epoch(order *o, uint64_t epoch)
{
    o->seed = mix64(mix64(o->options.seed + 1) + epoch);
    o->rotation = mix64(o->seed + 1) % o->dataset_samples;
    permutation_init(&o->permutation, (uint32_t)(o->dataset_samples / MAX(o->block_samples, 1)),
                     o->seed);
}

/* Positions past the end are padding, and start over. */
static uint64_t wrap(const order *o, uint64_t place)
{
    return place < o->dataset_samples ? place : place % o->dataset_samples;
}

static void block_samples(const order *o, uint64_t position, size_t count, uint32_t *samples)
{
    for (const uint32_t *end = samples + count; samples < end;) {
        uint64_t place = wrap(o, o->options.rank * o->rank_stride + position);
        uint64_t block = place / o->block_samples;
        uint64_t within = place % o->block_samples;
        uint64_t run = MIN(o->block_samples - within, o->dataset_samples - place);
        /* A short block stays last; the rotation gives it other samples each epoch. */
        if (block < o->permutation.size) {
            block = permutation_at(&o->permutation, (uint32_t)block);
        }
        for (uint64_t i = 0; i < run && samples < end; i++) {
            *samples++ = (uint32_t)wrap(o, block * o->block_samples + within + i + o->rotation);
        }
        position += run;
    }
}

void order_samples(const order *o, uint64_t position, size_t count, uint32_t *samples)
{
    const tw_loader_options *options = &o->options;
    if (options->shuffle == TW_SHUFFLE_BLOCKS) {
        block_samples(o, position, count, samples);
        return;
    }
    for (size_t i = 0; i < count; i++) {
        samples[i] = (uint32_t)wrap(o, (position + i) * options->world_size + options->rank);
    }
    if (options->shuffle == TW_SHUFFLE_EXACT) {
        permutation_apply(&o->permutation, samples, count);
    }
}

void order_shuffle_window(const order *o, uint64_t window, uint32_t samples, permutation *p)
{
    permutation_init(p, samples, mix64(o->seed + 2 + window) + o->options.rank);
}
