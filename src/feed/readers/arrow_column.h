/* Arrow's types as fields, and its arrays as a chunk's columns. */
#pragma once

#include "feed/readers/rows.h"
#include "feed/readers/schema.h"

#include <tensorwell/arrow.h>

typedef struct arrow_field {
    field field; /* it points into the Arrow schema, and at `origin` */
    char origin[128];
} arrow_field;

/* A field's metadata may hold "tensorwell:origin" and "tensorwell:classes". Strings with the
 * extension name "arrow.json" are JSON. */
tw_status arrow_describe(const struct ArrowSchema *type, arrow_field *described, tw_error *error);

/* Fills a column for all of a chunk's `count` rows, from row `first` of the array on. It borrows
 * the array's memory. With no array the column is null. */
tw_status arrow_take_column(const field *f, const struct ArrowSchema *type,
                            const struct ArrowArray *array, int64_t first, rows *to,
                            unsigned column, tw_error *error);

bool arrow_is_null_type(const field *f);
