#include "support.h"

#include "feed/decoders/shares.h"

#define SAMPLES 4000
#define FILE_BYTES 100000

static const shares on_many_cores = {7, 132, 12};
static const shares on_few_cores = {7, 132, 0};
static const image_facts photo = {500, 375};
static char bytes[CUDA_FILE_MAX_BYTES + 1];

static views views_for(bool train)
{
    views v = {.set_count = 1};
    tw_images_options given = {sizeof given, .train = train};
    assert_int_equal(crop_read_options(&given, &v.sets->options, &v.sets->format, NULL), TW_OK);
    return v;
}

static void all_take_part_and_the_hardware_ignores_the_cores(void **state)
{
    for (int train = 0; train < 2; train++) {
        views v = views_for(train);
        unsigned counts[DECODE_METHODS] = {0};
        for (uint64_t i = 0; i < SAMPLES; i++) {
            slice file = {bytes, FILE_BYTES + i};
            decode_method method = shares_choose(&on_many_cores, &v, mix64(i), &photo, file);
            counts[method]++;
            assert_int_equal(shares_choose(&on_few_cores, &v, mix64(i), &photo, file),
                             method == BY_CPU ? BY_CUDA : method);
        }
        assert_in_range(counts[BY_HARDWARE], SAMPLES * 45 / 100, SAMPLES * 55 / 100);
        assert_in_range(counts[BY_CPU], SAMPLES * 4 / 100, SAMPLES * 10 / 100);
    }
}

static void without_random_crops_only_the_file_counts(void **state)
{
    views v = views_for(false);
    for (uint64_t i = 0; i < SAMPLES; i++) {
        slice file = {bytes, FILE_BYTES + i};
        assert_int_equal(shares_choose(&on_many_cores, &v, mix64(i), &photo, file),
                         shares_choose(&on_many_cores, &v, mix64(~i), &photo, file));
    }
}

static void a_file_goes_only_to_a_decoder_that_can_take_it(void **state)
{
    views v = views_for(true);
    const slice small = {bytes, FILE_BYTES};
    const slice large = {bytes, 4 * MIB};
    const slice huge = {bytes, sizeof bytes};
    for (uint64_t key = 0; key < SAMPLES; key++) {
        assert_int_not_equal(shares_choose(&on_many_cores, &v, key, &photo, large), BY_CPU);
        assert_int_equal(shares_choose(&on_many_cores, &v, key, &photo, huge), BY_HARDWARE);
        assert_int_equal(shares_choose(&(shares){0, 132}, &v, key, &photo, huge), BY_CPU);
        assert_int_equal(shares_choose(&(shares){0, 132}, &v, key, &photo, small), BY_CUDA);
        assert_int_equal(shares_choose(&(shares){7}, &v, key, &photo, small), BY_HARDWARE);
        assert_int_equal(shares_choose(&(shares){.cores = 1}, &v, key, &photo, small), BY_CPU);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(all_take_part_and_the_hardware_ignores_the_cores),
        cmocka_unit_test(without_random_crops_only_the_file_counts),
        cmocka_unit_test(a_file_goes_only_to_a_decoder_that_can_take_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
