/* Names are bytes. These tell which of them are text, and show the rest safely. */
#pragma once

#include "base/base.h"

/* Well-formed UTF-8: no overlong forms, no surrogates, nothing past U+10FFFF. */
bool text_is_utf8(slice text);

/* Copies text for a terminal, with control characters and stray bytes as \xNN. The result is
 * terminated; it is whole if `size` is over four times the text's. */
const char *text_printable(slice text, char *out, size_t size);
