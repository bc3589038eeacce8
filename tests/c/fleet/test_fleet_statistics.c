/* The plain statistics, against values from elsewhere and against their definitions. */
#include "support.h"

#include "fleet/stats/statistics.h"
#include "fleet/string_table.h"

#include <math.h>

#define assert_near(a, b, margin) assert_true(fabs((a) - (b)) <= (margin))

/* The expected values are from the Python package diptest. */
static void the_dip_is_hartigans(void **state)
{
    assert_near(dip_of((double[]){1, 2, 3, 11, 12, 13}, 6), 0.2, 1e-9);
    assert_near(dip_of((double[]){0, 1, 4, 9, 16, 25, 26, 27, 28, 60, 61, 63}, 12), 0.1142857143,
                1e-9);
    assert_near(dip_of((double[]){5, 5, 5, 6, 9, 9, 9, 9, 12}, 9), 0.1666666667, 1e-9);
}

static void the_dip_is_the_same_in_a_mirror(void **state)
{
    uint64_t seed = 1;
    for (size_t count = 1; count <= 200; count++) {
        double values[200];
        double mirrored[200];
        for (size_t i = 0; i < count; i++) {
            values[i] = pow(uniform_next(&seed), 2) + (double)(i % 3 == 0);
            mirrored[i] = 7 - 3 * values[i];
        }
        sort_numbers(values, count);
        sort_numbers(mirrored, count);
        assert_near(dip_of(values, count), dip_of(mirrored, count), 1e-7);
        assert_true(dip_of(values, count) >= 0.5 / (double)count);
    }
}

static void binomial_tails_follow_pascals_rule(void **state)
{
    for (size_t n = 2; n < 3000000; n = n * 3 + 1) {
        for (size_t k = 1; k < n; k = k * 5 / 4 + 1) {
            assert_near(binomial_at_most(k, n, 0.05),
                        0.05 * binomial_at_most(k - 1, n - 1, 0.05) +
                            0.95 * binomial_at_most(k, n - 1, 0.05),
                        1e-7);
        }
    }
    assert_near(binomial_at_most(0, 59, 0.05), pow(0.95, 59), 1e-14);
    assert_near(binomial_at_most(500000, 1000001, 0.5), 0.5, 1e-7);
}

static void students_t_is_near_its_tables(void **state)
{
    assert_near(student_975(4), 2.7764, 0.002);
    assert_near(student_975(10), 2.2281, 0.0001);
    assert_near(student_975(120), 1.9799, 0.0001);
}

static void a_string_table_keeps_the_first_spelling(void **state)
{
    string_table g = {0};
    for (string_id w = 1; w <= 5000; w++) {
        assert_int_equal(string_add(&g, slice_of(text("Card %u", w))), w);
    }
    assert_int_equal(string_add(&g, slice_of("CARD 77")), 77);
    assert_string_equal(string_text(&g, 77), "Card 77");
    assert_int_equal(string_find(&g, slice_of("Card")), 0);
    assert_int_equal(string_add(&g, slice_of("")), 0);
    string_free(&g);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_dip_is_hartigans),
        cmocka_unit_test(the_dip_is_the_same_in_a_mirror),
        cmocka_unit_test(binomial_tails_follow_pascals_rule),
        cmocka_unit_test(students_t_is_near_its_tables),
        cmocka_unit_test(a_string_table_keeps_the_first_spelling),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
