/* Finding the files that an address names. */
#pragma once

#include "base/base.h"
#include "base/error.h"

#include <stdbool.h>
#include <stdio.h>

typedef struct input_visitor {
    tw_status (*visit)(void *context, FILE *file, const char *name, tw_error *error);
    void (*pass_over)(void *context, const char *name);
    void *context;
} input_visitor;

/* Visits the file or the object at an address, or standard input for "-". Under a folder or a
 * prefix it visits each *.jsonl and each file that may be the log of a tool, and passes over the
 * rest. */
tw_status inputs_visit(const char *address, const char *store, const input_visitor *visitor,
                       tw_error *error);

bool input_is_named_as_records(slice name);

/* Whether a file holds records, rather than a table. It takes a byte order mark off the file. */
bool input_has_records(FILE *file, const char *name);
