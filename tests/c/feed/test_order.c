#include "support.h"

#include "feed/order/order.h"

static void every_size_gives_a_permutation(void **state)
{
    const uint32_t large[] = {4095, 4096, 65535, 65536, 65537, 1000003};
    for (uint32_t i = 0; i < 300 + COUNT_OF(large); i++) {
        uint32_t size = i < 300 ? i + 1 : large[i - 300];
        permutation p;
        permutation_init(&p, size, i);
        bool *seen = calloc(size, 1);
        for (uint32_t at = 0; at < size; at++) {
            uint64_t value = permutation_at(&p, at);
            assert_true(value < size && !seen[value]);
            seen[value] = true;
        }
        free(seen);
    }
}

static void strata_give_a_permutation_that_is_spread_evenly(void **state)
{
    uint64_t seed = 1;
    for (uint64_t i = 0; i < 400; i++) {
        uint32_t strata = (uint32_t)(1 + next_random(&seed) % 300);
        uint64_t size = 1 + next_random(&seed) % 3000;
        permutation p;
        permutation_init_stratified(&p, size, i, strata, i % 2);
        uint64_t *values = malloc(size * sizeof *values);
        bool *seen = calloc(size, 1);
        for (uint64_t at = 0; at < size; at++) {
            values[at] = at;
        }
        permutation_apply(&p, values, size);
        uint32_t visits[300] = {0};
        for (uint64_t at = 0; at < size; at++) {
            assert_true(values[at] == permutation_at(&p, at) && values[at] < size);
            assert_false(seen[values[at]]);
            seen[values[at]] = true;
            uint64_t stratum = ((values[at] + 1) * p.strata - 1) / size;
            assert_int_equal(visits[stratum]++, at / p.strata);
        }
        free(seen);
        free(values);
    }
}

static void the_largest_sizes_give_no_element_twice(void **state)
{
    const uint32_t sizes[] = {UINT32_MAX, 3000000000U, INT32_MAX};
    const size_t count = 1 << 19; /* chance alone would give dozens twice */
    uint64_t *values = malloc(count * sizeof *values);
    for (size_t s = 0; s < COUNT_OF(sizes); s++) {
        permutation p;
        permutation_init(&p, sizes[s], s);
        for (uint32_t i = 0; i < count; i++) {
            values[i] = sizes[s] - 1 - i * 4001;
        }
        permutation_apply(&p, values, count);
        qsort(values, count, sizeof *values, segment_id_compare);
        for (size_t i = 1; i < count; i++) {
            assert_true(values[i - 1] < values[i] && values[i] < sizes[s]);
        }
    }
    free(values);
}

/* Within five standard deviations of what chance gives. */
static void assert_even(const uint32_t *counts, size_t cells, double expected)
{
    double chi_square = 0;
    for (size_t i = 0; i < cells; i++) {
        chi_square += (counts[i] - expected) * (counts[i] - expected) / expected;
    }
    double excess = chi_square - (double)cells;
    assert_true(excess < 0 || excess * excess < 25 * 2 * (double)cells);
}

static void each_order_of_five_is_equally_likely(void **state)
{
    uint32_t counts[120] = {0};
    for (uint64_t seed = 0; seed < 60000; seed++) {
        permutation p;
        permutation_init(&p, 5, seed);
        uint32_t rank = 0;
        for (uint32_t i = 0; i < 5; i++) {
            rank *= 5 - i;
            for (uint32_t later = i + 1; later < 5; later++) {
                rank += permutation_at(&p, later) < permutation_at(&p, i);
            }
        }
        counts[rank]++;
    }
    assert_even(counts, 120, 500);
}

static void a_sample_says_nothing_of_its_position_or_of_the_next(void **state)
{
    const uint32_t size = 1 << 20;
    permutation p;
    permutation_init(&p, size, 7);
    uint32_t by_position[1024] = {0};
    uint32_t by_neighbour[1024] = {0};
    uint32_t by_low_bits[1024] = {0};
    for (uint32_t i = 0; i < size; i++) {
        uint64_t value = permutation_at(&p, i);
        uint64_t next = permutation_at(&p, (i + 1) % size);
        by_position[(i >> 15) * 32 + (value >> 15)]++;
        by_neighbour[(value >> 15) * 32 + (next >> 15)]++;
        by_low_bits[value % 32 * 32 + next % 32]++;
    }
    assert_even(by_position, 1024, 1024);
    assert_even(by_neighbour, 1024, 1024);
    assert_even(by_low_bits, 1024, 1024);
}

static void check_ranks(tw_loader_options options, uint64_t samples, uint64_t epoch)
{
    uint8_t *seen = calloc(samples, 1);
    uint64_t distinct = 0;
    uint64_t each = options.drop_last ? align_down(samples / options.world_size, options.batch_size)
                                      : divide_up(samples, options.world_size);
    for (options.rank = 0; options.rank < options.world_size; options.rank++) {
        order o;
        order_init(&o, &options, samples, (block_wishes){8 * KIB, 2 * MIB, 128 * KIB, 20});
        order_set_epoch(&o, epoch);
        assert_int_equal(o.now.samples, each);
        uint64_t *all = calloc(each + 1, sizeof *all);
        order_samples(&o, 0, each, all);
        for (uint64_t position = 0; position < each; position++) {
            uint64_t alone = 0;
            order_samples(&o, position, 1, &alone);
            assert_int_equal(alone, all[position]);
            distinct += seen[alone]++ == 0;
        }
        free(all);
    }
    assert_int_equal(distinct, options.drop_last ? each * options.world_size : samples);
    free(seen);
}

static void ranks_take_equal_shares_that_cover_the_dataset(void **state)
{
    uint64_t seed = 3;
    for (uint64_t i = 0; i < 600; i++) {
        tw_loader_options options = {.batch_size = (uint32_t)(1 + next_random(&seed) % 40),
                                     .shuffle = (tw_shuffle)(i % 3),
                                     .seed = i,
                                     .drop_last = i % 2,
                                     .world_size = (uint32_t)(1 + next_random(&seed) % 9)};
        check_ranks(options, 1 + next_random(&seed) % (i < 100 ? 10 : 2000), i);
    }
}

static uint64_t sample_at(const order *o, uint64_t position)
{
    if (o->now.buffer_batches > 0) {
        uint64_t buffer_number = order_buffer_of(o, position / o->now.batch_size);
        uint64_t first = order_batch_start(o, order_buffer_start(o, buffer_number));
        permutation p;
        order_permute_buffer(o, buffer_number, &p);
        position = first + permutation_at(&p, position - first);
    }
    uint64_t sample = 0;
    order_samples(o, position, 1, &sample);
    return sample;
}

/* Marks what each rank of a run gets before it stops, after `share` of its batches; and adds the
 * run to the partitions. Returns how many samples came again. */
static uint64_t run_ranks(tw_loader_options options, uint64_t samples, double share,
                          blocking *blocks, partition *partitions, size_t *count, uint8_t *seen)
{
    uint64_t repeats = 0;
    partition stopped = {0};
    size_t past = 0;
    block_wishes wishes = {samples > 1500 ? 3 * KIB : 32 * KIB, 2 * MIB, 128 * KIB, 20};
    for (options.rank = 0; options.rank < options.world_size; options.rank++) {
        order o;
        order_init(&o, &options, samples, wishes);
        assert_int_equal(order_resume(&o, 5, *blocks, partitions, *count, NULL), TW_OK);
        *blocks = (blocking){o.block_samples, o.strata};
        stopped = o.now;
        stopped.batches_done += (uint64_t)(share * (double)(o.now.batches - o.now.batches_done));
        for (uint64_t at = order_batch_start(&o, o.now.batches_done);
             at < order_batch_start(&o, stopped.batches_done); at++) {
            repeats += seen[sample_at(&o, at)]++ > 0;
        }
        past = BUFFER_COUNT(o.past, partition);
        order_free(&o);
    }
    partitions[past] = stopped;
    *count = past + (stopped.batches_done > 0);
    return repeats;
}

static void each_sample_comes_once_over_runs_with_other_ranks(void **state)
{
    uint64_t seed = 4;
    for (uint64_t i = 0; i < 1500; i++) {
        uint64_t samples = 1 + next_random(&seed) % (i < 500 ? 30 : i < 1400 ? 1500 : 9000);
        /* Every fourth run is in the first order. */
        blocking blocks = {i % 3 > 0, i % 3 > 0 && i % 4 > 0};
        uint8_t *seen = calloc(samples, 1);
        partition partitions[5];
        size_t count = 0;
        uint64_t repeats = 0;
        uint64_t padding = 0;
        for (uint64_t runs = 1 + i % 5; runs-- > 0;) {
            tw_loader_options options = {.batch_size = (uint32_t)(1 + next_random(&seed) % 12),
                                         .shuffle = i % 3 ? TW_SHUFFLE_BLOCKS : TW_SHUFFLE_EXACT,
                                         .seed = i,
                                         .drop_last = runs > 0 && next_random(&seed) % 2,
                                         .world_size = (uint32_t)(1 + next_random(&seed) % 9)};
            double share = runs > 0 ? (double)(next_random(&seed) % 11) / 10 : 1;
            repeats += run_ranks(options, samples, share, &blocks, partitions, &count, seen);
            padding += options.drop_last ? 0 : options.world_size - 1;
        }
        assert_null(memchr(seen, 0, samples));
        assert_true(repeats <= padding);
        free(seen);
    }
}

/* The mean count of classes in some batches of 256, from the start of an epoch to its very end. */
static uint64_t classes_in_a_batch(const order *o)
{
    const uint64_t tried = 12;
    uint64_t classes = 0;
    for (uint64_t i = 0; i < tried; i++) {
        uint64_t first = order_batch_start(o, (o->now.batches - 1) * i / (tried - 1));
        bool seen[1000] = {0};
        for (uint64_t at = first; at < first + 256; at++) {
            bool *class_seen = &seen[sample_at(o, at) * 1000 / o->dataset_samples];
            classes += !*class_seen;
            *class_seen = true;
        }
    }
    return classes / tried;
}

static void a_batch_of_sorted_samples_holds_200_of_1000_classes(void **state)
{
    /* As the loader has them for local and remote samples of 2 KiB, and for photos. */
    const block_wishes wishes[] = {{2 * KIB, 32 * MIB, 256 * KIB, 512},
                                   {2 * KIB, 256 * MIB, MIB, 512},
                                   {2 * KIB, 128 * MIB, 4 * MIB, 320},
                                   {110000, 256 * MIB, MIB, 512},
                                   {110000, 256 * MIB, 4 * MIB, 320}};
    const uint64_t sizes[] = {10000, 50000, 200000, 1281167, 50000000, 5000000000, 1ULL << 44};
    const uint32_t worlds[] = {1, 8, 1024};
    for (size_t i = 0; i < COUNT_OF(wishes) * COUNT_OF(sizes) * COUNT_OF(worlds); i++) {
        uint32_t world_size = worlds[i % COUNT_OF(worlds)];
        uint64_t samples = sizes[i / COUNT_OF(worlds) % COUNT_OF(sizes)];
        tw_loader_options options = {.batch_size = 256,
                                     .shuffle = TW_SHUFFLE_BLOCKS,
                                     .seed = i,
                                     .drop_last = true,
                                     .rank = (uint32_t)(i * 7 % world_size),
                                     .world_size = world_size};
        order o;
        order_init(&o, &options, samples, wishes[i / COUNT_OF(worlds) / COUNT_OF(sizes)]);
        if (o.now.batches > 0) {
            assert_in_range(classes_in_a_batch(&o), 200, 256);
        }
    }
}

/* Otherwise the same two samples would meet in many epochs, or the same two classes in a pair. */
static void strata_leave_a_batch_random(void **state)
{
    uint32_t by_pair[1024] = {0};
    uint32_t by_step[1024] = {0};
    uint32_t by_depth[1024] = {0};
    const uint64_t sweeps = 4096;
    permutation p;
    permutation_init_stratified(&p, 256 * sweeps, 9, 256, true);
    for (uint64_t i = 0; i < p.size; i++) {
        uint64_t value = permutation_at(&p, i);
        uint64_t next = permutation_at(&p, i ^ 1);
        by_step[i % 32 * 32 + value / sweeps % 32]++;
        if (i % 2 == 0) {
            by_depth[value % 32 * 32 + next % 32]++;
            by_pair[(value / sweeps - next / sweeps) % 256 - 1]++;
        }
    }
    assert_even(by_step, 1024, 1024);
    assert_even(by_depth, 1024, 512);
    for (size_t distance = 0; distance < 255; distance++) {
        assert_in_range(by_pair[distance], 1600, 2600);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_size_gives_a_permutation),
        cmocka_unit_test(strata_give_a_permutation_that_is_spread_evenly),
        cmocka_unit_test(strata_leave_a_batch_random),
        cmocka_unit_test(a_batch_of_sorted_samples_holds_200_of_1000_classes),
        cmocka_unit_test(the_largest_sizes_give_no_element_twice),
        cmocka_unit_test(each_order_of_five_is_equally_likely),
        cmocka_unit_test(a_sample_says_nothing_of_its_position_or_of_the_next),
        cmocka_unit_test(ranks_take_equal_shares_that_cover_the_dataset),
        cmocka_unit_test(each_sample_comes_once_over_runs_with_other_ranks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
