/* Patterns that select keys, as in a .gitignore. One with no '/' matches a key's last part, and any
 * other the whole key, from the dataset's folder on. `*`, `?` and `[a-z]` match within one part,
 * `**` any number of folders, and `{a,b}` either. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

#define GLOB_CHARACTERS "*?[{"

/* Appends each pattern that the braces stand for to `patterns`. */
tw_status glob_compile(const char *text, buffer *patterns, tw_error *error);

bool glob_matches(const buffer *patterns, slice name);
