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
        order_init(&o, &options, samples, 8 * KIB, 2 * MIB, 128 * KIB);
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

/* Marks what each rank of a run gets before it stops, after `share` of its batches; and adds the
 * run to the partitions. Returns how many samples came again. */
static uint64_t run_ranks(tw_loader_options options, uint64_t samples, double share,
                          partition *partitions, size_t *count, uint8_t *seen)
{
    uint64_t repeats = 0;
    partition stopped = {0};
    size_t past = 0;
    for (options.rank = 0; options.rank < options.world_size; options.rank++) {
        order o;
        order_init(&o, &options, samples, 32 * KIB, 2 * MIB, 128 * KIB);
        assert_int_equal(order_resume(&o, 5, o.usual_block_samples, partitions, *count, NULL),
                         TW_OK);
        stopped = o.now;
        stopped.batches_done += (uint64_t)(share * (double)(o.now.batches - o.now.batches_done));
        for (uint64_t at = order_batch_start(&o, o.now.batches_done);
             at < order_batch_start(&o, stopped.batches_done); at++) {
            uint64_t position = at;
            if (o.now.buffer_batches > 0) {
                uint64_t buffer_number = at / options.batch_size / o.now.buffer_batches;
                uint64_t first = order_batch_start(&o, buffer_number * o.now.buffer_batches);
                permutation p;
                order_permute_buffer(&o, buffer_number, &p);
                position = first + permutation_at(&p, (uint32_t)(at - first));
            }
            uint64_t sample = 0;
            order_samples(&o, position, 1, &sample);
            repeats += seen[sample]++ > 0;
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
        uint64_t samples = 1 + next_random(&seed) % (i < 500 ? 30 : 1500);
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
            repeats += run_ranks(options, samples, share, partitions, &count, seen);
            padding += options.drop_last ? 0 : options.world_size - 1;
        }
        assert_null(memchr(seen, 0, samples));
        assert_true(repeats <= padding);
        free(seen);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_size_gives_a_permutation),
        cmocka_unit_test(the_largest_sizes_give_no_element_twice),
        cmocka_unit_test(each_order_of_five_is_equally_likely),
        cmocka_unit_test(a_sample_says_nothing_of_its_position_or_of_the_next),
        cmocka_unit_test(ranks_take_equal_shares_that_cover_the_dataset),
        cmocka_unit_test(each_sample_comes_once_over_runs_with_other_ranks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
