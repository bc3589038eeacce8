/* Dates and times from text, as seconds since 1970. All are UTC unless they name an offset. */
#pragma once

#include "base/base.h"

typedef enum time_match {
    TIME_NO_MATCH,
    TIME_ROLLED_OVER, /* such as 30 February, which counts as a day in March */
    TIME_EXACT,
} time_match;

/* Takes a time in one of strptime's formats off the start of `*text`. What the format lacks is as
 * at the start of 1970, so "%z" alone gives the seconds to add to a local time. */
time_match time_take(slice *text, const char *format, int64_t *seconds);

/* Whether all of the text has that format. */
bool time_decode(slice text, const char *format, int64_t *seconds);

/* A date in any usual spelling, with or without a time of day, in nanoseconds. */
bool time_decode_loosely(slice text, bool day_before_month, int64_t *ns);
