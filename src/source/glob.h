/* Patterns that select keys, as in a .gitignore. One with no '/' matches a key's last part, and any
 * other the whole key, from the dataset's folder on. `*`, `?` and `[a-z]` match within one part,
 * `**` any number of folders, `{a,b}` either, and `{08..11}` each of those numbers. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

#define GLOB_CHARACTERS "*?[{"

/* Appends each pattern that the braces stand for to `patterns`. */
tw_status glob_compile(const char *text, buffer *patterns, tw_error *error);

bool glob_matches(const buffer *patterns, slice name);

/* Whether it has a range such as {0000..0127}, and no wildcard. It then stands for a list. */
bool glob_is_range(const char *text);

/* The names that a text's braces stand for, in byte order, each once. Starts as zeros. */
typedef struct name_list {
    buffer text;
    buffer names; /* of const char *, into `text` */
} name_list;

tw_status glob_expand(const char *text, name_list *list, tw_error *error);

/* Fills in `names`, once `text` holds each name with a NUL. */
tw_status name_list_sort(name_list *list, tw_error *error);
void name_list_free(name_list *list);
