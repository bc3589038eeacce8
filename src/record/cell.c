#include "record/cell.h"

#include "base/clock.h"
#include "base/date.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>

#define NUMBER_MAX_BYTES 64
#define SERIAL_OF_1970 25569

bool cell_is_missing(slice text)
{
    static const char *const words[] = {"",
                                        "-",
                                        "na",
                                        "n/a",
                                        "nan",
                                        "null",
                                        "none",
                                        "#n/a",
                                        "#num!",
                                        "#div/0!",
                                        "#value!",
                                        "#ref!",
                                        "[n/a]",
                                        "[not supported]",
                                        "[insufficient permissions]"};
    for (size_t i = 0; !starts_with_digit(text) && i < COUNT_OF(words); i++) {
        if (text_matches(text, words[i])) {
            return true;
        }
    }
    return false;
}

slice cell_tidy(char *text, size_t size)
{
    size_t kept = 0;
    for (slice rest = {text, size}; rest.size > 0;) {
        bool plain = isgraph((uint8_t)rest.data[0]) || rest.data[0] == '\n' || rest.data[0] == '\r';
        if (!plain && skip_space(&rest)) {
            if (kept > 0 && text[kept - 1] != ' ') {
                text[kept++] = ' ';
            }
        } else if (plain || !text_skip(&rest, "\xe2\x80\x8b")) {
            text[kept++] = rest.data[0];
            rest = slice_from(rest, 1);
        }
    }
    memset(text + kept, ' ', size - kept);
    return trim_spaces((slice){text, kept});
}

/* The next byte that counts in a name, or -1. */
static int next_letter(slice *text)
{
    while (text->size > 0) {
        if (!skip_space(text)) {
            uint8_t byte = (uint8_t)text->data[0];
            *text = slice_from(*text, 1);
            if (byte >= 0x80 || isalnum(byte)) {
                return tolower(byte);
            }
        }
    }
    return -1;
}

bool cell_names_match(slice a, slice b)
{
    for (int letter = 0; letter >= 0;) {
        letter = next_letter(&a);
        if (letter != next_letter(&b)) {
            return false;
        }
    }
    return true;
}

uint64_t cell_digest(slice text)
{
    uint64_t digest = 0xcbf29ce484222325U; /* FNV-1a */
    for (size_t i = 0; i < text.size; i++) {
        digest = (digest ^ (uint64_t)tolower((uint8_t)text.data[i])) * 0x100000001b3U;
    }
    return mix64(digest);
}

/* Reads with this decimal mark. The other mark, a space or an apostrophe may set off thousands. */
static bool read_number(slice text, const char *mark, double *value)
{
    char plain[NUMBER_MAX_BYTES + 1];
    if (text.size > NUMBER_MAX_BYTES) {
        return false;
    }
    char *end = plain;
    if (!text_skip(&text, "+") && (text_skip(&text, "-") || text_skip(&text, "\xe2\x88\x92"))) {
        *end++ = '-';
    }
    slice first = take_while(&text, isdigit);
    end = mempcpy(end, first.data, first.size);
    while (text_skip(&text, *mark == '.' ? "," : ".") || text_skip(&text, "'") ||
           skip_space(&text)) {
        slice group = take_while(&text, isdigit);
        if (group.size != 3 || first.size == 0 || first.size > 3 || first.data[0] == '0') {
            return false;
        }
        end = mempcpy(end, group.data, group.size);
    }
    if (text_skip(&text, mark)) {
        *end++ = '.';
    }
    memcpy(end, text.data, text.size);
    end[text.size] = '\0';
    if (strspn(end, "0123456789eE+-") != text.size) {
        return false;
    }
    *value = strtod(plain, &end);
    return end != plain && *end == '\0' && isfinite(*value);
}

/* Chooses between two readings. `fitting` has the conventions under which the text reads at all. */
static cell_reading choose(unsigned *fitting, unsigned both, bool differ, unsigned conventions)
{
    if (*fitting == both && differ) {
        *fitting &= conventions;
        return *fitting == 0 || *fitting == both ? CELL_AMBIGUOUS : CELL_READ;
    }
    return *fitting ? CELL_READ : CELL_MALFORMED;
}

static unsigned marks_that_fit(slice text, double *with_point, double *with_comma)
{
    return (read_number(text, ".", with_point) ? CONVENTION_POINT : 0U) |
           (read_number(text, ",", with_comma) ? CONVENTION_COMMA : 0U);
}

cell_reading cell_number(slice text, unsigned conventions, double *value)
{
    double with_point = 0;
    double with_comma = 0;
    unsigned fitting = marks_that_fit(text, &with_point, &with_comma);
    cell_reading reading =
        choose(&fitting, CONVENTION_MARKS, with_point != with_comma, conventions);
    *value = fitting & CONVENTION_POINT ? with_point : with_comma;
    return reading;
}

slice cell_cut_unit(slice *text)
{
    slice whole = *text;
    if (text_skip(text, "$") || text_skip(text, "US$") || text_skip(text, "USD")) {
        *text = trim_spaces(*text);
        return slice_of("$");
    }
    while (text->size > 0 && !isdigit((uint8_t)text->data[text->size - 1])) {
        text->size--;
    }
    return trim_spaces(slice_from(whole, text->size));
}

slice cell_unit_name(slice unit)
{
    return slice_is(unit, "$") ? slice_of("usd") : slice_is(unit, "%") ? slice_of("percent") : unit;
}

static unsigned orders_that_fit(slice text, int64_t *day_first, int64_t *month_first)
{
    return (time_decode_loosely(text, true, day_first) ? CONVENTION_DAY_FIRST : 0U) |
           (time_decode_loosely(text, false, month_first) ? CONVENTION_MONTH_FIRST : 0U);
}

/* The ranges, which reach from about 2000 to 2100, are far apart. */
static bool time_of_number(double number, int64_t *ns)
{
    if (number >= 36526 && number < 73051) {
        *ns = llround((number - SERIAL_OF_1970) * 86400e3) * NS_PER_MS;
        return true;
    }
    for (int64_t per_s = 1; per_s <= NS_PER_S; per_s *= 1000) {
        double seconds = number / (double)per_s;
        if (seconds >= 9e8 && seconds < 4.2e9) {
            *ns = llround(seconds * 1e6) * NS_PER_US;
            return true;
        }
    }
    return false;
}

cell_reading cell_time(slice text, unsigned conventions, int64_t *ns)
{
    double number = 0;
    cell_reading reading = cell_number(text, conventions, &number);
    if (reading != CELL_MALFORMED) {
        return reading == CELL_READ && time_of_number(number, ns) ? CELL_READ : CELL_MALFORMED;
    }
    int64_t day_first = 0;
    int64_t month_first = 0;
    unsigned fitting = orders_that_fit(text, &day_first, &month_first);
    reading = choose(&fitting, CONVENTION_ORDERS, day_first != month_first, conventions);
    *ns = fitting & CONVENTION_DAY_FIRST ? day_first : month_first;
    return reading;
}

unsigned cell_convention(slice text)
{
    int64_t times[2];
    unsigned orders = orders_that_fit(text, &times[0], &times[1]);
    if (orders) {
        return orders == CONVENTION_ORDERS ? 0 : orders;
    }
    double numbers[2];
    cell_cut_unit(&text);
    unsigned marks = marks_that_fit(text, &numbers[0], &numbers[1]);
    return marks == CONVENTION_MARKS ? 0 : marks;
}
