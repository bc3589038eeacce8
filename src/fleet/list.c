#include "fleet/list.h"

#include <math.h>

static double key_of(const char *item, const list_order *o)
{
    double key = *(const double *)(const void *)(item + o->key_offset);
    return isfinite(key) ? o->sign * key : INFINITY;
}

static const char *tie_of(const char *item, const list_order *o)
{
    return *(const char *const *)(const void *)(item + o->tie_offset);
}

static int compare_items(const void *a, const void *b, void *o)
{
    int order = ORDER(key_of(a, o), key_of(b, o));
    return order ? order : strcmp(tie_of(a, o), tie_of(b, o));
}

void list_sort(buffer *list, size_t item_size, list_order order)
{
    if (list->size > 0) {
        qsort_r(list->data, list->size / item_size, item_size, compare_items, &order);
    }
}
