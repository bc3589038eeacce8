/* Tables, numbers and dates as people and spreadsheets save them. */
#include "support.h"

#include "base/clock.h"
#include "base/date.h"
#include "record/cell.h"
#include "record/table.h"

#include <math.h>

static const table_column columns[] = {{"name", true}, {"usd_per_hour|price", true}, {"date"}};

/* Each row as "line:name=price@seconds ", or the message of a failure. */
static const char *read_rows(const char *contents)
{
    static buffer seen;
    buffer_clear(&seen);
    FILE *file = fmemopen((void *)contents, strlen(contents), "r");
    table *t = NULL;
    tw_status status = table_open(file, "t.csv", columns, COUNT_OF(columns), &t, &fx.error);
    for (bool found = false; status == TW_OK;) {
        double price = 0;
        int64_t ns = 0;
        status = table_next(t, &found, &fx.error);
        if (status != TW_OK || !found) {
            break;
        }
        status = table_number(t, 1, &price, &fx.error);
        status = status == TW_OK ? table_time(t, 2, &ns, &fx.error) : status;
        buffer_printf(&seen, "%d:%s=%g", (int)table_line(t), table_cell(t, 0).data, price);
        buffer_add_text(&seen, ns == TABLE_NO_TIME ? "" : text("@%lld", (long long)ns / NS_PER_S));
        buffer_add_text(&seen, table_row_is_cut_off(t) ? " cut" : " ");
    }
    table_close(t);
    fclose(file);
    return status == TW_OK ? buffer_text(&seen) : fx.error.message;
}

static void tables_read_as_they_are_saved(void **state)
{
    static const char *const cases[][2] = {
        {"name,price\na,1.5\nb,2", "2:a=1.5 3:b=2 "},
        {"\xef\xbb\xbfName;USD per hour\r\na;1,5\r\n;\r\n\r\nb;1.234\r\n", "2:a=1.5 5:b=1234 "},
        {"sep=|\nPrices, by name\n\nx|NAME |Price ($)\n|a|$2.50\n", "5:a=2.5 "},
        {"price\tname\r1e3\t\"a\nb\"\r n/a \tc\rTotal\t9\r", "2:a\nb=1000 4:c=nan "},
        {"name,price\n# soon\na,1.250\nname,price\nb,\"1,250.5\"\n", "3:a=1.25 5:b=1250.5 "},
        {"name,price,date\na,1,02/01/1970\nb,1,13/01/1970\n", "2:a=1@86400 3:b=1@1036800 "},
        {"name,price,date\na,1,\nb,2", "2:a=1 3:b=2 cut"},
        {"price,name\n1,\"a", "2:a=1 cut"},
        {"name,price\n\"5\" nail\",1\n\"b\nc\",2\n", "2:5\" nail=1 3:b\nc=2 "},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_string_equal(read_rows(cases[i][0]), cases[i][1]);
    }
}

static void what_is_wrong_or_ambiguous_names_its_line(void **state)
{
    static const char *const cases[][2] = {
        {"\n \n", "t.csv is empty"},
        {"Title\nname;cost\n", "no column \"usd_per_hour\"; line 2 has: name, cost"},
        {"name,price,price\n", "line 1: two columns are named \"price\""},
        {"name,price\na,1,5\n", "line 2: 3 cells under a header of 2"},
        {"name;price\na;1,234\n", "line 2: price \"1,234\" may have a fraction or thousands"},
        {"name,price\n\na,2 EUR\n", "line 3: price \"2 EUR\" is not a number"},
        {"name,price\na,inf\n", "is not a number"},
        {"name,price\n\xe9,1\n", "is not UTF-8"},
        {"name,price\n\"a,1\nb,2\nc,3\n", "line 2: a quote is left open"},
        {"name,price\n\"a\" x,1\nb,2\n\"c\",3\n", "line 2: a quote is left open"},
        {"name,price,date\na,1,01/02/2026\n", "may have the day or the month first"},
        {"name,price,date\na,1,2026-02-30\n", "is not a date"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const char *message = read_rows(cases[i][0]);
        assert_string_equal(strstr(message, cases[i][1]) ? cases[i][1] : message, cases[i][1]);
    }
}

static void rows_cross_chunks_and_have_a_limit(void **state)
{
    buffer contents = {0};
    buffer expected = {0};
    buffer_add_text(&contents, "name,price\r\n");
    for (int i = 0; i < 60000; i++) {
        buffer_printf(&contents, "\"card, %d\",%d\r\n", i, i);
        buffer_printf(&expected, "%d:card, %d=%d ", i + 2, i, i);
    }
    assert_true(strcmp(read_rows(buffer_text(&contents)), buffer_text(&expected)) == 0);
    buffer_printf(&contents, "\"a%*s", (int)(5 * TABLE_ROW_MAX_BYTES), "b");
    assert_non_null(strstr(read_rows(buffer_text(&contents)), "line 60002: the row is over"));
    buffer_free(&contents);
    buffer_free(&expected);
}

static void times_have_many_spellings(void **state)
{
    static const char *const spellings[] = {
        "2024-01-31T18:00:00Z",      "2024-01-31 18:00",
        "2024/01/31 19:30:00+01:30", "31.01.2024 18:00:00",
        "1/31/24 6:00 PM",           "31 Jan 2024 13:00 -0500",
        "31-Jan-24 18:00 UTC",       "45322.75",
        "January 31, 2024, 18:00",   "1706724000",
        "1706724000000000000",
    };
    int64_t ns = 0;
    for (size_t i = 0; i < COUNT_OF(spellings); i++) {
        assert_int_equal(cell_time(slice_of(spellings[i]), 0, &ns), CELL_READ);
        assert_int_equal(ns, 1706724000 * NS_PER_S);
    }
    assert_int_equal(cell_time(slice_of("1970-01-01 00:00:03.9799600"), 0, &ns), CELL_READ);
    assert_int_equal(ns, 3979960000);
    assert_int_equal(cell_time(slice_of("2024-01-31 18:00 PST"), 0, &ns), CELL_MALFORMED);
    assert_int_equal(cell_time(slice_of("9999/9999/2199"), 0, &ns), CELL_MALFORMED);
    assert_int_equal(cell_time(slice_of("12"), 0, &ns), CELL_MALFORMED);
}

static void a_fixed_format_takes_only_its_own_spelling(void **state)
{
    int64_t seconds = 0;
    slice text = slice_of("1970-01-03+05:30");
    assert_int_equal(time_take(&text, "%Y/%m/%d", &seconds), TIME_NO_MATCH);
    assert_false(time_decode(text, "%Y-%m-%d", &seconds));
    assert_int_equal(time_take(&text, "%Y-%m-%d", &seconds), TIME_EXACT);
    assert_int_equal(seconds, 2 * 86400);
    assert_int_equal(time_take(&text, "%z", &seconds), TIME_EXACT);
    assert_int_equal(seconds, -19800);
    assert_int_equal(text.size, 0);
    text = slice_of("2026-02-30");
    assert_int_equal(time_take(&text, "%Y-%m-%d", &seconds), TIME_ROLLED_OVER);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_fixed_format_takes_only_its_own_spelling),
        cmocka_unit_test(tables_read_as_they_are_saved),
        cmocka_unit_test(what_is_wrong_or_ambiguous_names_its_line),
        cmocka_unit_test(rows_cross_chunks_and_have_a_limit),
        cmocka_unit_test(times_have_many_spellings),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
