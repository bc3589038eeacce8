/* The output of other tools, as runs. A tool is a file tool_*.c, and an entry in `tools`. */
#pragma once

#include "fleet/input/tool_log.h"

#define LOG_MAX_BYTES (256 * MIB)

/* The one that wrote a file that starts so, or NULL. */
const tool *tool_find(slice head);

/* Whether a file's name is that of a log. */
bool tool_may_have_written(const char *name);

/* Errors name the file and the line. */
tw_status tool_read(fleet *f, const tool *writer, FILE *file, tw_error *error);
