/* A protocol fixes its format, and strptime reads that. People and spreadsheets do not, so their
 * dates are taken part by part: three numbers or a month's name, then a time of day, then a zone.
 */
#include "base/date.h"

#include "base/clock.h"
#include "base/fork.h"
#include "base/scan.h"

#include <stdio.h>
#include <strings.h>

#define TIME_MAX_BYTES 47

static time_match seconds_of(struct tm parts, int64_t *seconds)
{
    struct tm normal = parts;
    /* glibc takes its lock on the time zone even for UTC. */
    fork_guard_enter();
    *seconds = timegm(&normal) - parts.tm_gmtoff;
    fork_guard_leave();
    return normal.tm_mon == parts.tm_mon && normal.tm_mday == parts.tm_mday ? TIME_EXACT
                                                                            : TIME_ROLLED_OVER;
}

time_match time_take(slice *text, const char *format, int64_t *seconds)
{
    char copy[TIME_MAX_BYTES + 1];
    snprintf(copy, sizeof copy, "%.*s", (int)MIN(text->size, TIME_MAX_BYTES),
             text->size ? text->data : "");
    struct tm parts = {.tm_mday = 1, .tm_year = 70};
    const char *end = strptime(copy, format, &parts);
    if (!end) {
        return TIME_NO_MATCH;
    }
    *text = slice_from(*text, (size_t)(end - copy));
    return seconds_of(parts, seconds);
}

bool time_decode(slice text, const char *format, int64_t *seconds)
{
    int64_t found = 0;
    /* Most requests have no such header, and strptime is slow to fail. */
    if (text.size == 0 || !time_take(&text, format, &found) || text.size > 0) {
        return false;
    }
    *seconds = found;
    return true;
}

/* Takes from 1 to `most` digits. -1 if there are none, or more. */
static int take_digits(slice *text, size_t most)
{
    uint64_t value = 0;
    slice digits = take_while(text, isdigit);
    return digits.size <= most && text_number(digits, &value) ? (int)value : -1;
}

/* From 1, or -1. */
static int take_month_name(slice *text)
{
    static const char *const names[] = {"january",   "february", "march",    "april",
                                        "may",       "june",     "july",     "august",
                                        "september", "october",  "november", "december"};
    slice word = take_while(text, isalpha);
    for (size_t i = 0; word.size >= 3 && i < COUNT_OF(names); i++) {
        if (word.size <= strlen(names[i]) && strncasecmp(word.data, names[i], word.size) == 0) {
            return (int)i + 1;
        }
    }
    return -1;
}

/* Takes the date's three parts. `day_before_month` settles only a date that nothing else does. */
static bool take_date(slice *text, bool day_before_month, struct tm *date)
{
    int parts[3];
    int named = -1;
    bool dots = true;
    for (int i = 0; i < 3; i++) {
        named = starts_with_digit(*text) ? named : i;
        parts[i] = named == i ? take_month_name(text) : take_digits(text, 4);
        dots &= i == 2 || text_skip(text, ".");
        while (i < 2 && (text_skip(text, "-") || text_skip(text, "/") || text_skip(text, ".") ||
                         text_skip(text, ",") || skip_space(text))) {
        }
    }
    bool year_first = parts[0] > 999;
    bool day_first = !year_first && (named == 1 || (named < 0 && (dots || day_before_month)));
    int year = parts[year_first ? 0 : 2];
    date->tm_year = year < 100 ? year + 100 : year - 1900;
    date->tm_mon = parts[year_first || day_first ? 1 : 0] - 1;
    date->tm_mday = parts[year_first ? 2 : day_first ? 0 : 1];
    return year >= 0 && named != 2 && date->tm_year >= 70 && date->tm_year < 300 &&
           date->tm_mon < 12 && date->tm_mday <= 31;
}

static bool take_zone(slice text, int64_t *ns)
{
    slice name = take_while(&text, isalpha);
    if (name.size > 0 && !text_matches(name, "z") && !text_matches(name, "utc") &&
        !text_matches(name, "gmt")) {
        return false;
    }
    int sign = text_skip(&text, "+") ? 1 : -(int)text_skip(&text, "-");
    if (sign == 0) {
        return text.size == 0;
    }
    size_t size = text.size;
    int hours = take_digits(&text, 4);
    bool joined = size - text.size == 4;
    int minutes = joined ? hours % 100 : text_skip(&text, ":") ? take_digits(&text, 2) : 0;
    hours /= joined ? 100 : 1;
    *ns -= NS_PER_S * sign * (hours * 3600 + minutes * 60);
    return text.size == 0 && hours >= 0 && hours <= 14 && minutes >= 0 && minutes < 60;
}

static bool add_time_of_day(slice text, int64_t *ns)
{
    int hours = take_digits(&text, 2);
    int minutes = text_skip(&text, ":") ? take_digits(&text, 2) : -1;
    int seconds = text_skip(&text, ":") ? take_digits(&text, 2) : 0;
    if (text_skip(&text, ".") || text_skip(&text, ",")) {
        slice digits = take_while(&text, isdigit);
        int64_t unit = NS_PER_S;
        for (size_t i = 0; i < digits.size; i++) {
            unit /= 10;
            *ns += unit * (digits.data[i] - '0');
        }
    }
    text = trim_spaces(text);
    slice rest = text;
    slice half = take_while(&rest, isalpha);
    if (hours >= 1 && hours <= 12 && (text_matches(half, "am") || text_matches(half, "pm"))) {
        hours = hours % 12 + (text_matches(half, "pm") ? 12 : 0);
        text = trim_spaces(rest);
    }
    *ns += NS_PER_S * (hours * 3600 + minutes * 60 + seconds);
    return hours >= 0 && hours < 24 && minutes >= 0 && minutes < 60 && seconds >= 0 &&
           seconds <= 60 && take_zone(text, ns);
}

bool time_decode_loosely(slice text, bool day_before_month, int64_t *ns)
{
    struct tm date = {0};
    if (!take_date(&text, day_before_month, &date)) {
        return false;
    }
    int64_t seconds = 0;
    if (seconds_of(date, &seconds) != TIME_EXACT) {
        return false;
    }
    *ns = seconds * NS_PER_S;
    while (text_skip(&text, "T") || text_skip(&text, ",") || skip_space(&text)) {
    }
    return text.size == 0 || add_time_of_day(text, ns);
}
