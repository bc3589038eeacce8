#pragma once

#include "base/buffer.h"
#include "base/error.h"

/* Writes "tensorwell: warning: …" and a newline to standard error, from any thread. It is for what
 * the library gets past, where no caller is there to be told. */
void warning_print(const char *format, ...) PRINTF_LIKE(1);

/* Adds a sentence to a warning that a caller will be given. */
void warning_add(buffer *warning, const char *format, ...) PRINTF_LIKE(2);
