/* Packs documents into rows by best fit decreasing, as in "Fewer Truncations Improve Language
 * Modeling" (Ding et al., 2024).
 *
 * A document that is longer than a row is cut into whole rows and a rest. The rests are taken from
 * the longest to the shortest, and each goes to the fullest row that has room for it. Rows are kept
 * in a list for each amount of room, so the time is linear in the documents. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

/* A document's tokens from `part` rows' lengths on, up to a row of them. */
typedef struct fitted_part {
    uint32_t document;
    uint32_t part;
} fitted_part;

/* Zeros are no rows. */
typedef struct fitted_rows {
    buffer parts;
    buffer ends; /* of each row's parts, a uint64_t each */
} fitted_rows;

/* Appends the rows of `count` documents, which are numbered from `first`. `starts` has the token at
 * which each of them starts, and the end. */
tw_status best_fit(fitted_rows *fitted, const uint64_t *starts, uint32_t first, uint32_t count,
                   uint32_t length, tw_error *error);

static inline uint64_t fitted_count(const fitted_rows *fitted)
{
    return BUFFER_COUNT(fitted->ends, uint64_t);
}

static inline const fitted_part *fitted_row(const fitted_rows *fitted, uint64_t row, size_t *count)
{
    const uint64_t *ends = BUFFER_ITEMS(fitted->ends, uint64_t);
    uint64_t first = row > 0 ? ends[row - 1] : 0;
    *count = ends[row] - first;
    return BUFFER_ITEMS(fitted->parts, fitted_part) + first;
}

void fitted_free(fitted_rows *fitted);
