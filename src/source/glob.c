#include "source/glob.h"

#include "base/text.h"

#include <fnmatch.h>
#include <stdio.h>

#define GLOB_MAX_BYTES 1024
#define ALTERNATIVES_MAX 1024

/* Finds the first braces that hold no others. */
static bool find_braces(const char *text, const char **open, const char **close)
{
    *open = NULL;
    for (const char *at = text; *at; at++) {
        if (*at == '\\' && at[1]) {
            at++;
        } else if (*at == '{') {
            *open = at;
        } else if (*at == '}' && *open) {
            *close = at;
            return true;
        }
    }
    return false;
}

/* Queues a pattern for each of the first braces' choices. False if it has none. */
static bool expand(const char *pattern, buffer *queue)
{
    const char *open = NULL;
    const char *close = NULL;
    if (!find_braces(pattern, &open, &close)) {
        return false;
    }
    for (const char *choice = open + 1; choice <= close; choice += strcspn(choice, ",}") + 1) {
        buffer_printf(queue, "%.*s%.*s%s%c", (int)(open - pattern), pattern,
                      (int)strcspn(choice, ",}"), choice, close + 1, 0);
    }
    return true;
}

tw_status glob_compile(const char *text, buffer *patterns, tw_error *error)
{
    if (!text[0] || strlen(text) > GLOB_MAX_BYTES) {
        return fail(error, TW_INVALID, "a glob has 1 to %d bytes", GLOB_MAX_BYTES);
    }
    buffer queue = {0};
    buffer_append(&queue, text, strlen(text) + 1);
    size_t steps = 0;
    for (size_t at = 0; at < queue.size && !queue.failed && steps <= ALTERNATIVES_MAX; steps++) {
        char pattern[GLOB_MAX_BYTES + 1];
        at += (size_t)snprintf(pattern, sizeof pattern, "%s", queue.data + at) + 1;
        slice rest = slice_of(pattern);
        bool anchored = text_skip(&rest, "./") || text_skip(&rest, "/") || strchr(pattern, '/');
        if (!expand(pattern, &queue)) {
            buffer_printf(patterns, "%s%s%s%c", anchored ? "" : "**/", rest.data,
                          slice_ends_with(rest, slice_of("/")) ? "**" : "", 0);
        }
    }
    bool failed = queue.failed || patterns->failed;
    buffer_free(&queue);
    if (steps > ALTERNATIVES_MAX) {
        return fail(error, TW_INVALID, "a glob's braces stand for at most %d patterns",
                    ALTERNATIVES_MAX);
    }
    return failed ? fail_memory(error) : TW_OK;
}

static bool part_matches(slice pattern, slice name)
{
    char pattern_text[GLOB_MAX_BYTES + 1];
    char name_text[TW_KEY_BYTES];
    *(char *)mempcpy(pattern_text, pattern.data, pattern.size) = '\0';
    *(char *)mempcpy(name_text, name.data, name.size) = '\0';
    return fnmatch(pattern_text, name_text, 0) == 0;
}

/* On a mismatch, the latest `**` takes one more folder. */
static bool pattern_matches(slice pattern, slice name)
{
    slice retry_pattern = {0};
    slice retry_name = {0};
    while (name.size > 0) {
        slice part = text_cut(&pattern, '/');
        if (slice_is(part, "**")) {
            retry_pattern = pattern;
            retry_name = name;
        } else if (part.size == 0 || !part_matches(part, text_cut(&name, '/'))) {
            if (!retry_name.data) {
                return false;
            }
            text_cut(&retry_name, '/');
            pattern = retry_pattern;
            name = retry_name;
        }
    }
    return pattern.size == 0;
}

bool glob_matches(const buffer *patterns, slice name)
{
    for (slice rest = buffer_slice(patterns); rest.size > 0;) {
        if (pattern_matches(text_cut(&rest, '\0'), name)) {
            return true;
        }
    }
    return false;
}
