/* A document as a list of blocks, which the terminal and the HTML page each draw in their way. */
#pragma once

#include "fleet/pool.h"

#include <stdio.h>

typedef enum block_type {
    BLOCK_HEADING,
    BLOCK_SUBHEADING,
    BLOCK_NOTE,
    BLOCK_ITEM,
    BLOCK_CHART,

    /* Tabs part the cells of these. A table is its headings, of which those that start with ">" are
     * over numbers and those that start with "~" over sentences, and its rows are the blocks after
     * it. With no rows it is not drawn. */
    BLOCK_TABLE,
    BLOCK_ROW,
} block_type;

/* Draws into a page. */
typedef void chart_fn(FILE *out, const void *subject, pool *memory);

typedef struct block {
    block_type type;
    const char *text;
    chart_fn *chart;
    const void *subject;
} block;

/* Zero is an empty one. */
typedef struct layout {
    buffer blocks;
    pool pool;
} layout;

/* The arguments are a result's texts, which are UTF-8 and have no control characters. */
void layout_add(layout *l, block_type type, const char *format, ...) PRINTF_LIKE(3);
void layout_add_chart(layout *l, chart_fn *chart, const void *subject);

/* Each writes the blocks, frees the layout, and fails if memory ran out at any point. */
tw_status layout_write_text(FILE *out, layout *l, tw_error *error);
tw_status layout_write_html(FILE *out, layout *l, tw_error *error);
