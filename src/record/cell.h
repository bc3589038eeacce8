/* Numbers, dates and names as people and spreadsheets spell them. */
#pragma once

#include "base/scan.h"

/* Some spellings have two readings: 1,234 and 01/02/2026. A convention chooses between them. */
enum {
    CONVENTION_POINT = 1, /* the decimal mark */
    CONVENTION_COMMA = 2,
    CONVENTION_DAY_FIRST = 4,
    CONVENTION_MONTH_FIRST = 8,
};
#define CONVENTION_MARKS (CONVENTION_POINT | CONVENTION_COMMA)
#define CONVENTION_ORDERS (CONVENTION_DAY_FIRST | CONVENTION_MONTH_FIRST)

typedef enum cell_reading {
    CELL_READ,
    CELL_MALFORMED,
    CELL_AMBIGUOUS, /* `conventions` has neither of the two that apply, or both */
} cell_reading;

/* Empty, or one of the usual words for that, such as n/a, NaN or #DIV/0!. */
bool cell_is_missing(slice text);

/* Makes each run of spaces, no-break spaces and tabs one space, and drops zero-width spaces. It
 * works in place, and fills what is left over with spaces. Returns the text, trimmed. */
slice cell_tidy(char *text, size_t size);

/* Equal but for the case of ASCII letters, and ASCII spaces and punctuation. */
bool cell_names_match(slice a, slice b);

/* The same for texts that differ only in the case of ASCII letters. */
uint64_t cell_digest(slice text);

/* A finite number, perhaps with thousands set apart or an exponent. */
cell_reading cell_number(slice text, unsigned conventions, double *value);

/* Takes a unit off either end of a text like "$2.49" or "12 ms", and returns it. */
slice cell_cut_unit(slice *text);

/* The unit as the name of a column or a key would spell it: "usd" for $, and "percent" for %. */
slice cell_unit_name(slice unit);

/* Nanoseconds since 1970, from a date with or without a time of day, which is UTC unless it names
 * an offset. A bare number is a spreadsheet's count of days, or Unix time in s, ms, us or ns. */
cell_reading cell_time(slice text, unsigned conventions, int64_t *ns);

/* The convention that a text proves, as 12,5 and 31/01/2026 do; or 0. */
unsigned cell_convention(slice text);
