/* What the commands print. */
#pragma once

#include "base/error.h"

#include <jansson.h>

/* These write a message to standard error. Any thread may call them. */
void cli_say(const char *message);
void cli_note(const char *format, ...) PRINTF_LIKE(1);

/* Prints a result and frees it. */
void cli_print_json(json_t *result);

/* Prints an access key as a shell would take it. */
void cli_print_key(const json_t *key);

#define SIZE_TEXT_BYTES 16
const char *cli_size(uint64_t bytes, char text[SIZE_TEXT_BYTES]);

/* The two arguments of `"%" PRIu64 " %s"` for a count and its noun: 1 batch, 2 batches. */
#define COUNTED(count, one, many) (uint64_t)(count), (count) == 1 ? (one) : (many)
