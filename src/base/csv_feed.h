/* Feeds libcsv, and tells of quotes that stand where CSV has none. Left to itself, libcsv either
 * stops at them, or silently takes the rows that follow into one cell. */
#pragma once

#include "base/base.h"

#include <csv.h>

/* For csv_init. Every line end is reported, and csv_fini fails within quotes. */
#define CSV_FEED_OPTIONS (CSV_REPALL_NL | CSV_STRICT | CSV_STRICT_FINI)

typedef struct csv_handlers {
    void (*cell)(void *data, size_t size, void *context);
    void (*row)(int end, void *context);

    /* The quote then counts as text. That is safe in a cell that began with none, as in 5" nail. */
    void (*stray_quote)(bool is_in_quotes, void *context);
} csv_handlers;

/* False if memory runs out. */
bool csv_feed(struct csv_parser *parser, slice text, const csv_handlers *on, void *context);
