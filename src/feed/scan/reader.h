/* What the library's own users of a tw_reader may change. */
#pragma once

#include "feed/scan/source.h"

/* The most bytes of decoded rows to keep between calls. With 0 it reads only forwards well, and
 * opens a row group at the wanted row, not at its start. */
void reader_set_cache(tw_reader *r, uint64_t bytes);

/* The epoch's seed, for the draws of a weighted source. It starts as 0. */
void reader_set_seed(tw_reader *r, uint64_t seed);

/* Makes a bad row all nulls, in place of an error. */
void reader_skip_bad_rows(tw_reader *r);
