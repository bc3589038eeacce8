/* Interned strings: a number for each text, so that a million runs hold each name once. */
#pragma once

#include "base/buffer.h"

/* From 1 up. 0 is the empty text, which stands for what is unknown. */
typedef uint32_t string_id;

/* Zero is an empty one. Texts that differ only in the case of ASCII letters get one id, spelt as
 * it came first. */
typedef struct string_table {
    buffer text;
    buffer starts;
    struct string_slot *slots;
    size_t slot_count;
    string_id count;
    bool failed; /* memory ran out; ids since then are 0 */
} string_table;

string_id string_add(string_table *t, slice text);
string_id string_find(const string_table *t, slice text);

/* Holds until the next addition. */
const char *string_text(const string_table *t, string_id id);

void string_free(string_table *t);
