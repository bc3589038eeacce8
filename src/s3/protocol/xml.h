/* S3's documents: elements with text, and nothing else that XML allows. */
#pragma once

#include "base/buffer.h"

/* Starts a document in S3's namespace. */
void xml_begin(buffer *out, const char *root);

static inline void xml_open(buffer *out, const char *name)
{
    buffer_add_byte(out, '<');
    buffer_add_text(out, name);
    buffer_add_byte(out, '>');
}

static inline void xml_close(buffer *out, const char *name)
{
    buffer_add_text(out, "</");
    buffer_add_text(out, name);
    buffer_add_byte(out, '>');
}

/* Control characters become references, as AWS writes them, though XML 1.0 has none for most. */
void xml_escape(buffer *out, slice text);

/* Whole elements. */
void xml_text(buffer *out, const char *name, slice text);
void xml_word(buffer *out, const char *name, const char *text);
void xml_number(buffer *out, const char *name, uint64_t number);
void xml_flag(buffer *out, const char *name, bool flag);
void xml_time(buffer *out, const char *name, int64_t time_ns);

/* Hears of each element as it ends. `path` leads to it from below the root, as in "Part/ETag", and
 * `text` holds until the call returns. False ends the parse. */
typedef bool xml_fn(void *context, slice path, slice text);

/* False if `visit` said so, or the document is malformed, has another root or a DOCTYPE, or passes
 * the limits on nesting and text. */
bool xml_parse(slice document, const char *root, xml_fn *visit, void *context);

/* Whether an error's Code is one of the words in `list`. */
bool xml_code_is_among(slice code, const char *list);
bool xml_code_is_throttling(slice code);
