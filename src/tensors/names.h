/* Finds tensors by name. A model of experts has so many that a JSON object would be slow. */
#pragma once

#include "base/buffer.h"

#define NAME_ABSENT SIZE_MAX

/* Starts as zeros. */
typedef struct name_table {
    struct name_slot *slots;
    size_t capacity; /* a power of two */
    size_t count;
    uint64_t seed;
} name_table;

size_t name_table_find(const name_table *t, const char *name);

/* Makes room for this many more names. False if memory runs out. */
bool name_table_reserve(name_table *t, size_t count);

/* The name must be absent, and must outlive the table. False if memory runs out. */
bool name_table_add(name_table *t, const char *name, size_t number);
void name_table_free(name_table *t);
