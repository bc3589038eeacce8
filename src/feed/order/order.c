#include "feed/order/order.h"

/* No batch comes before a whole shuffle buffer is decoded. So the first buffer of row groups is cut
 * in three, at these eighths, unless it is the only one. */
static const uint64_t first_cuts[] = {0, 1, 4};
#define EXTRA_BUFFERS (COUNT_OF(first_cuts) - 1)

/* A sweep through a shuffle buffer is as long as a usual batch. It has fewer steps than the buffer
 * has blocks, so it seldom meets a block twice. */
#define BUFFER_STRATA 256

static bool has_blocks(const order *o)
{
    return o->options.shuffle == TW_SHUFFLE_BLOCKS && !o->by_groups;
}

static bool starts_small(const order *o, const partition *d)
{
    return o->by_groups && d->buffer_batches >= 8 && d->buffer_batches < d->batches;
}

/* In the first order, the last shuffle buffer has what is left over, and may be poorly mixed. Now
 * the first few have one batch more than the others. */
static bool has_even_buffers(const order *o, const partition *d)
{
    return o->strata > 0 && d->buffer_batches > 0;
}

/* An epoch with no batch left has one, which is empty. */
static uint64_t count_even_buffers(const partition *d)
{
    return MAX(divide_up(d->batches, d->buffer_batches), 1);
}

static uint64_t buffer_start(const order *o, const partition *d, uint64_t number)
{
    if (has_even_buffers(o, d)) {
        uint64_t count = count_even_buffers(d);
        return MIN(number * (d->batches / count) + MIN(number, d->batches % count), d->batches);
    }
    if (starts_small(o, d) && number <= EXTRA_BUFFERS) {
        return d->buffer_batches * first_cuts[number] / 8;
    }
    return MIN((number - (starts_small(o, d) ? EXTRA_BUFFERS : 0)) * d->buffer_batches, d->batches);
}

static uint64_t buffer_of(const order *o, const partition *d, uint64_t batch)
{
    if (has_even_buffers(o, d)) {
        uint64_t count = count_even_buffers(d);
        uint64_t each = MAX(d->batches / count, 1);
        return MAX(batch / (each + 1), (batch - MIN(batch, d->batches % count)) / each);
    }
    uint64_t number = batch / MAX(d->buffer_batches, 1) + (starts_small(o, d) ? EXTRA_BUFFERS : 0);
    while (buffer_start(o, d, number) > batch) {
        number--;
    }
    return number;
}

uint64_t order_buffer_start(const order *o, uint64_t buffer_number)
{
    return buffer_start(o, &o->now, buffer_number);
}

uint64_t order_buffer_of(const order *o, uint64_t batch)
{
    return buffer_of(o, &o->now, batch);
}

static void count_batches(partition *d, uint64_t places)
{
    d->places = places;
    d->rank_stride = d->drop_last ? places / d->world_size : divide_up(places, d->world_size);
    d->samples = d->drop_last ? align_down(d->rank_stride, d->batch_size) : d->rank_stride;
    d->batches = divide_up(d->samples, d->batch_size);
}

static partition own_partition(const order *o, uint64_t places)
{
    partition d = {o->options.world_size, o->options.batch_size, o->options.drop_last};
    count_batches(&d, places);
    if (o->buffer_batches_max > 0 && d.batches > 0) {
        /* Shuffle buffers are made alike, so that the last is not a small and poorly mixed one. */
        d.buffer_batches = divide_up(d.batches, divide_up(d.batches, o->buffer_batches_max));
    }
    return d;
}

void order_init(order *o, const tw_loader_options *options, uint64_t samples, block_wishes wishes)
{
    *o = (order){.options = *options, .dataset_samples = samples};
    if (options->shuffle == TW_SHUFFLE_BLOCKS) {
        o->block_samples_max = MAX(wishes.block_bytes / wishes.mean_bytes, 1);
        o->buffer_blocks = wishes.buffer_blocks;
        o->buffer_batches_max =
            MAX(wishes.buffer_bytes / wishes.mean_bytes / options->batch_size, 1);
    }
    order_set_ranks(o, options->rank, options->world_size);
}

void order_init_groups(order *o, const tw_loader_options *options, uint64_t samples,
                       uint64_t buffer_samples, unsigned strands)
{
    *o = (order){.options = *options,
                 .dataset_samples = samples,
                 .by_groups = true,
                 .block_samples_max = strands,
                 .buffer_batches_max = MAX(buffer_samples / options->batch_size, 1)};
    order_set_ranks(o, options->rank, options->world_size);
}

void order_set_ranks(order *o, uint32_t rank, uint32_t world_size)
{
    o->options.rank = rank;
    o->options.world_size = world_size;
    order_set_epoch(o, o->epoch);
    o->epoch_batches = o->now.batches;
}

void order_free(order *o)
{
    buffer_free(&o->past);
    buffer_free(&o->holes);
}

/* Blocks follow the size of a shuffle buffer, which is small if a rank's share is. */
static blocking own_blocking(const order *o)
{
    if (!has_blocks(o) || o->in_first_order) {
        return (blocking){o->block_samples_max};
    }
    partition d = own_partition(o, o->dataset_samples);
    uint64_t held = MIN(d.buffer_batches * d.batch_size, d.samples);
    if (d.world_size == 1 && d.buffer_batches == d.batches) {
        return (blocking){o->block_samples_max, 1}; /* the second level shuffles everything */
    }
    uint64_t samples = clamp(held / o->buffer_blocks, 1, o->block_samples_max);
    /* With one sample in a block, a plain permutation is an exact shuffle. */
    return (blocking){samples, samples == 1 ? 1 : (uint32_t)MIN(held / samples, STRATA_MAX)};
}

static void begin_epoch(order *o, uint64_t epoch, blocking blocks)
{
    o->epoch = epoch;
    o->seed = mix64(mix64(o->options.seed + 1) + epoch);
    o->block_samples = blocks.samples;
    o->strata = blocks.strata;
    o->rotation = mix64(o->seed + 1) % o->dataset_samples;
    permutation_init_stratified(&o->permutation, o->dataset_samples / MAX(blocks.samples, 1),
                                o->seed, blocks.strata, false);
    o->now = own_partition(o, o->dataset_samples);
    buffer_clear(&o->past);
    buffer_clear(&o->holes);
}

void order_set_epoch(order *o, uint64_t epoch)
{
    begin_epoch(o, epoch, own_blocking(o));
}

/* ---- What a past partition has left ---- */

/* Without blocks, the places that fall to a rank and are no padding. */
static uint64_t real_samples(const partition *d, uint64_t rank)
{
    return divide_up(d->places - MIN(rank, d->places), d->world_size);
}

/* Returns the position at which the shuffle buffer starts. */
static uint64_t permute_buffer(const order *o, const partition *d, uint64_t depth, uint64_t rank,
                               uint64_t buffer_number, permutation *p)
{
    uint64_t samples = o->by_groups ? MIN(d->samples, real_samples(d, rank)) : d->samples;
    uint64_t first = MIN(buffer_start(o, d, buffer_number) * d->batch_size, samples);
    uint64_t end = MIN(buffer_start(o, d, buffer_number + 1) * d->batch_size, samples);
    if (o->options.shuffle == TW_SHUFFLE_NONE) {
        *p = permutation_identity(end - first);
    } else {
        uint64_t seed = mix64(o->seed + 2 + buffer_number + (depth << 40)) + rank;
        permutation_init_stratified(p, end - first, seed, o->strata > 1 ? BUFFER_STRATA : 1, true);
    }
    return first;
}

uint64_t order_permute_past_buffer(const order *o, size_t depth, uint64_t rank, permutation *p)
{
    const partition *d = &BUFFER_ITEMS(o->past, partition)[depth];
    return permute_buffer(o, d, depth, rank, buffer_of(o, d, d->batches_done), p);
}

/* Where in its stretch lies what a rank would have got at a position that it did not reach. Only
 * the current shuffle buffer needs its shuffle: the later ones are left whole. */
static uint64_t place_in_stretch(const order *o, const partition *d, uint64_t depth, uint64_t rank,
                                 uint64_t position)
{
    uint64_t buffer_number = buffer_of(o, d, d->batches_done);
    if (position >= d->samples || buffer_of(o, d, position / d->batch_size) != buffer_number) {
        return position;
    }
    permutation p;
    uint64_t first = permute_buffer(o, d, depth, rank, buffer_number, &p);
    return first + permutation_at(&p, position - first);
}

/* With block shuffle, what is left is each rank's rest in turn, then what fell to no rank. */
static uint64_t close_partition(order *o, partition *d)
{
    uint64_t done = partition_done(d);
    uint64_t places = d->places - MIN(done * d->world_size, d->places);
    if (has_blocks(o) && d->buffer_batches > 0) {
        uint64_t depth = BUFFER_COUNT(o->past, partition);
        uint64_t left = d->rank_stride - done;
        size_t holes = BUFFER_COUNT(o->holes, uint64_t);
        for (uint64_t rank = d->places / d->rank_stride; rank < d->world_size; rank++) {
            uint64_t real = d->places - MIN(rank * d->rank_stride, d->places);
            uint64_t first = buffer_start(o, d, buffer_of(o, d, real / d->batch_size));
            for (uint64_t at = MAX(done, first * d->batch_size); at < d->rank_stride; at++) {
                if (place_in_stretch(o, d, depth, rank, at) >= real) {
                    buffer_append(&o->holes, &(uint64_t){rank * left + at - done},
                                  sizeof(uint64_t));
                }
            }
        }
        holes = BUFFER_COUNT(o->holes, uint64_t) - holes;
        places = MAX(d->places, d->rank_stride * d->world_size) - done * d->world_size - holes;
    }
    d->holes_end = BUFFER_COUNT(o->holes, uint64_t);
    buffer_append(&o->past, d, sizeof *d);
    return places;
}

/* A place of the partition after `depth`, as a place of that partition. */
static uint64_t place_before(const order *o, size_t depth, uint64_t place)
{
    const partition *d = &BUFFER_ITEMS(o->past, partition)[depth];
    uint64_t done = partition_done(d);
    if (d->buffer_batches == 0) {
        return place + done * d->world_size;
    }
    const uint64_t *holes = BUFFER_ITEMS(o->holes, uint64_t);
    for (size_t i = depth > 0 ? d[-1].holes_end : 0; i < d->holes_end && holes[i] <= place; i++) {
        place++;
    }
    uint64_t left = d->rank_stride - done;
    if (place >= left * d->world_size) {
        return place + done * d->world_size;
    }
    uint64_t rank = place / left;
    return rank * d->rank_stride + place_in_stretch(o, d, depth, rank, done + place % left);
}

tw_status order_resume(order *o, uint64_t epoch, blocking saved, const partition *partitions,
                       size_t count, tw_error *error)
{
    bool blocks = o->buffer_batches_max > 0;
    bool sound = blocks == (saved.samples > 0) && (!o->by_groups || saved.samples <= STRANDS_MAX) &&
                 saved.strata <= (has_blocks(o) ? STRATA_MAX : 0);
    o->in_first_order = saved.strata == 0;
    begin_epoch(o, epoch, count > 0 && sound ? saved : own_blocking(o));
    for (size_t i = 0; sound && i < count; i++) {
        partition d = partitions[i];
        count_batches(&d, o->now.places);
        sound = d.batches_done <= d.batches && d.buffer_batches <= d.batches &&
                (d.buffer_batches > 0) == (blocks && d.batches > 0);
        if (sound && i + 1 == count && d.world_size == o->now.world_size &&
            d.batch_size == o->now.batch_size && d.drop_last == o->now.drop_last &&
            d.buffer_batches == o->now.buffer_batches) {
            o->now.batches_done = d.batches_done;
            o->now.samples_after = d.samples_after;
        } else if (sound) {
            o->now = own_partition(o, close_partition(o, &d));
        }
    }
    if (o->past.failed || o->holes.failed) {
        return fail_memory(error);
    }
    return sound ? TW_OK : fail(error, TW_INVALID, "the state is damaged");
}

/* ---- Samples ---- */

/* Places past the end are padding, and start over. */
static uint64_t wrap(uint64_t place, uint64_t places)
{
    return place < places ? place : place % places;
}

static uint64_t first_place(const order *o, uint64_t place)
{
    place = wrap(place, o->now.places);
    for (size_t depth = BUFFER_COUNT(o->past, partition); depth-- > 0;) {
        place = place_before(o, depth, place);
    }
    return place;
}

static void block_samples(const order *o, uint64_t position, size_t count, uint64_t *samples)
{
    for (const uint64_t *end = samples + count; samples < end;) {
        uint64_t place = first_place(o, o->options.rank * o->now.rank_stride + position);
        uint64_t block = place / o->block_samples;
        uint64_t within = place % o->block_samples;
        uint64_t run =
            o->past.size > 0 ? 1 : MIN(o->block_samples - within, o->dataset_samples - place);
        /* A short block stays last; the rotation gives it other samples each epoch. */
        if (block < o->permutation.size) {
            block = permutation_at(&o->permutation, block);
        }
        for (uint64_t i = 0; i < run && samples < end; i++) {
            *samples++ =
                wrap(block * o->block_samples + within + i + o->rotation, o->dataset_samples);
        }
        position += run;
    }
}

void order_samples(const order *o, uint64_t position, size_t count, uint64_t *samples)
{
    const tw_loader_options *options = &o->options;
    if (options->shuffle == TW_SHUFFLE_BLOCKS) {
        block_samples(o, position, count, samples);
        return;
    }
    uint64_t done = o->dataset_samples - o->now.places;
    for (size_t i = 0; i < count; i++) {
        uint64_t place = (position + i) * options->world_size + options->rank;
        samples[i] = done + wrap(place, o->now.places);
    }
    if (options->shuffle == TW_SHUFFLE_EXACT) {
        permutation_apply(&o->permutation, samples, count);
    }
}

uint64_t order_padding_start(const order *o)
{
    const partition *d = &o->now;
    uint64_t rank = o->options.rank;
    if (has_blocks(o)) {
        return d->places - MIN(rank * d->rank_stride, d->places);
    }
    return real_samples(d, rank);
}

void order_permute_buffer(const order *o, uint64_t buffer_number, permutation *p)
{
    permute_buffer(o, &o->now, BUFFER_COUNT(o->past, partition), o->options.rank, buffer_number, p);
}
