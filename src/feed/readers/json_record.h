/* One JSON object, taken apart where it lies.
 *
 * jansson builds a tree and jsmn checks too little, and both go byte by byte. A corpus is nearly
 * all long strings and lists of numbers, so this passes over strings 16 bytes at a time and
 * converts only the values that are wanted. It takes what Python's `json` takes, NaN and Infinity
 * included. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

#define JSON_DEPTH_MAX 512

/* What a value is. Those of a field's values are ORed together, and then decide its type. */
enum {
    TRAIT_NULL = 1 << 0,
    TRAIT_BOOL = 1 << 1,
    TRAIT_TEXT = 1 << 2,
    TRAIT_NUMBER = 1 << 3,
    TRAIT_LIST = 1 << 4,   /* an array of nothing but numbers */
    TRAIT_NESTED = 1 << 5, /* an object, or any other array */

    /* Of a number, or of any in a list. */
    TRAIT_REAL = 1 << 6,
    TRAIT_NEGATIVE = 1 << 7,
    TRAIT_PAST_DOUBLE = 1 << 8, /* an integer that a float64 may round */
    TRAIT_PAST_INT64 = 1 << 9,
    TRAIT_PAST_UINT64 = 1 << 10, /* or below the least int64 */

    /* Of a text. */
    TRAIT_ESCAPED = 1 << 11,

    /* Of a list. */
    TRAIT_FILLED = 1 << 12,
};

typedef struct json_member {
    slice name;  /* between its quotes */
    slice value; /* as it is written */
    unsigned traits;
    bool name_is_escaped;
} json_member;

/* Checks that the text is one object, and replaces `members` with a json_member for each of its
 * members. Whether the text is UTF-8 is the caller's to check. */
tw_status json_record_split(slice text, buffer *members, tw_error *error);

/* The traits of a text that is one number, or else 0. */
unsigned json_number_traits(slice text);

/* The rest take what those have passed. A number must be followed by a byte that is no part of it.
 */

/* Writes a string's bytes, which are no more than those between its quotes, and returns their
 * count. Half of a surrogate pair has no UTF-8, and becomes U+FFFD. */
size_t json_unescape(slice between_quotes, char *to);

/* These take a number off the front of the text. An int64 comes in two's complement. */
uint64_t json_take_integer(slice *text);
double json_take_real(slice *text);

/* Goes past '[', ',' and spaces to a list's next number. False at its end. */
static inline bool json_list_next(slice *list)
{
    while (list->data[0] == ',' || list->data[0] == '[' || (uint8_t)list->data[0] <= ' ') {
        *list = slice_from(*list, 1);
    }
    return list->data[0] != ']';
}
