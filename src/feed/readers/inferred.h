/* The types of fields in formats that declare none, which follow from all the values of a file.
 *
 * Values are of four sorts: booleans, numbers, texts, and arrays or objects. The sort that most
 * values have decides, so a stray number among texts is a bad row, and changes no other row. */
#pragma once

#include "feed/readers/json_record.h"
#include "feed/readers/reader.h"

#define VALUE_SORTS 4

/* What a field's values have been so far. Starts as zeros. */
typedef struct value_tally {
    uint64_t counts[VALUE_SORTS];
    unsigned traits[VALUE_SORTS];
    uint64_t bytes;
} value_tally;

void tally_add(value_tally *t, unsigned traits, size_t bytes);

/* Sets the field's kind, type, origin and bytes. */
void tally_choose_type(const value_tally *t, field *f);

/* It fits reader_ops' `widen`. */
bool inferred_widen(field *into, const field *other);

/* Gives a column a value that json_record_split has passed. TW_CORRUPT if the field cannot hold
 * it. */
tw_status inferred_set(rows *r, unsigned column, const field *f, slice value, unsigned traits,
                       tw_error *error);
