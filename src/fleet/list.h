/* Lists of structs, held in buffers. */
#pragma once

#include "base/buffer.h"
#include "base/numbers.h"

#include <stdlib.h>

/* Declares `item`, a pointer to `type`, and runs it over the list. */
// NOLINTBEGIN(bugprone-macro-parentheses)
#define FOR_EACH(type, item, list)                                                                 \
    for (type *item = BUFFER_ITEMS(list, type); (const char *)item < (list).data + (list).size;    \
         item++)
// NOLINTEND(bugprone-macro-parentheses)

#define LIST_ADD(list, item) buffer_append(&(list), &(item), sizeof(item))

/* The same items, but no more than the first `most`. */
#define LIST_HEAD_OF(list, type, most)                                                             \
    ((buffer){(list).data, MIN((list).size, (most) * sizeof(type))})

/* Sorts by the double `key` times `sign`, with NAN last, and ties by the text `tie`. */
#define LIST_SORT(list, type, key, sign, tie)                                                      \
    list_sort(&(list), sizeof(type), (list_order){offsetof(type, key), sign, offsetof(type, tie)})

typedef struct list_order {
    size_t key_offset;
    double sign;
    size_t tie_offset;
} list_order;

void list_sort(buffer *list, size_t item_size, list_order order);
