/* Names are bytes. These tell which of them are text, show the rest safely, and take text apart. */
#pragma once

#include "base/base.h"

/* Well-formed UTF-8: no overlong forms, no surrogates, nothing past U+10FFFF. */
bool text_is_utf8(slice text);

/* Copies text for a terminal, with control characters and stray bytes as \xNN. The result is
 * terminated; it is whole if `size` is over four times the text's. */
const char *text_printable(slice text, char *out, size_t size);

/* Takes the text before the first `separator` off `*rest`, and the separator too. */
slice text_cut(slice *rest, char separator);

/* Takes `prefix` off `*text`, if it starts with it. */
bool text_skip(slice *text, const char *prefix);

/* Without spaces and tabs at either end. */
slice text_trim(slice text);

/* Equal, but for the case of ASCII letters. */
bool text_matches(slice text, const char *other);

/* Only decimal digits, at least one. A number too large for the type gives its maximum. */
bool text_number(slice text, uint64_t *number);

/* Adds a text to a digest of several. Stored files hold the results, so it cannot change. */
uint64_t text_digest(uint64_t digest, slice text);

/* An environment variable, or NULL if it is unset or empty. */
const char *text_variable(const char *name);

/* Bytes, from a text like 512MiB or 8GB. */
bool text_size(const char *text, uint64_t *bytes);

/* Writes 2 * `size` lower-case digits, and no terminator. */
void hex_encode(const void *data, size_t size, char *digits);

/* False unless there are exactly 2 * `size` digits. */
bool hex_decode(slice digits, void *data, size_t size);

/* Writes at most text.size bytes. A '%' that starts no escape stands for itself. */
slice uri_decode(slice text, bool plus_is_space, char *out);
