/* Reading a file of records. */
#pragma once

#include "record/node.h"
#include "record/record.h"

#include <stdio.h>

#define RECORD_LINE_MAX_BYTES (256 * MIB)

/* `record` is NULL for a line that is cut off or damaged. Its `samples`, `details` and `notes` are
 * empty, but for `details.health`. */
typedef tw_status record_fn(void *context, const node *record, uint64_t line, tw_error *error);

/* Every failure's message starts with `name`. A newer format is TW_UNSUPPORTED. */
tw_status records_read(FILE *file, const char *name, record_fn *visit, void *context,
                       tw_error *error);
