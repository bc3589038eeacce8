/* Loading a library at run time, into a struct of function pointers. */
#pragma once

#include "base/error.h"

typedef struct library_symbol {
    const char *name;
    size_t offset;
    bool optional;
} library_symbol;

/* NVIDIA's headers rename functions to their current versions with macros, so these expand their
 * argument before they quote it. */
#define LIBRARY_QUOTE(name) #name
#define LIBRARY_FIELD(name) __typeof__(name) *(name);
#define LIBRARY_SYMBOL(table, name, optional)                                                      \
    {LIBRARY_QUOTE(name), offsetof(table, name), optional},

/* The library stays loaded for the life of the process. */
tw_status library_load(const char *file, const library_symbol *symbols, size_t count, void *table,
                       tw_error *error);
