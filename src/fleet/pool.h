/* A memory pool: the texts and lists of one result, which are freed together. */
#pragma once

#include "base/error.h"
#include "fleet/list.h"

/* Zero is an empty one. If memory runs out, texts are empty and lists are short, and `failed` is
 * set, so a whole result needs one check at its end. */
typedef struct pool {
    buffer blocks;
    bool failed;
} pool;

/* Takes over a list that will not grow any more, and returns it. */
buffer pool_keep(pool *p, buffer list);

/* The same for a text from malloc, or the NULL of a failure. */
const char *pool_adopt(pool *p, char *text);
const char *pool_copy(pool *p, slice text);

/* A text that is safe to print: control characters and stray bytes become \xNN. */
const char *pool_text(pool *p, const char *text);
const char *pool_printf(pool *p, const char *format, ...) PRINTF_LIKE(2);

/* Adds such a text to a list of texts. */
#define pool_add_sentence(p, list, ...)                                                            \
    buffer_append(list, &(const char *){pool_printf(p, __VA_ARGS__)}, sizeof(const char *))

void pool_free(pool *p);
