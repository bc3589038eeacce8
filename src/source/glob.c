#include "source/glob.h"

#include "base/text.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define GLOB_MAX_BYTES 1024
#define ALTERNATIVES_MAX 1024
#define NAMES_MAX 1000000
#define NAMES_MAX_BYTES (256 * MIB)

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

typedef struct number_range {
    uint64_t low;
    uint64_t high;
    int digits; /* at least */
} number_range;

/* As in a shell, a leading zero at either end pads all the numbers. */
static bool parse_range(const char *open, const char *close, number_range *r)
{
    slice last = {open + 1, (size_t)(close - open - 1)};
    slice first = text_cut(&last, '.');
    uint64_t from = 0;
    uint64_t to = 0;
    if (!text_skip(&last, ".") || !text_number(first, &from) || !text_number(last, &to) ||
        MAX(from, to) == UINT64_MAX) {
        return false;
    }
    bool padded =
        (first.size > 1 && first.data[0] == '0') || (last.size > 1 && last.data[0] == '0');
    *r = (number_range){MIN(from, to), MAX(from, to), padded ? (int)MAX(first.size, last.size) : 1};
    return true;
}

/* Queues a pattern for each of the first braces' choices, but not many more than `most` of them.
 * False if it has no braces. */
static bool expand(const char *pattern, uint64_t most, buffer *queue)
{
    const char *open = NULL;
    const char *close = NULL;
    if (!find_braces(pattern, &open, &close)) {
        return false;
    }
    number_range r;
    if (parse_range(open, close, &r)) {
        for (uint64_t i = 0; i <= MIN(r.high - r.low, most) && queue->size <= NAMES_MAX_BYTES;
             i++) {
            buffer_printf(queue, "%.*s%0*" PRIu64 "%s%c", (int)(open - pattern), pattern, r.digits,
                          r.low + i, close + 1, 0);
        }
        return true;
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
        if (!expand(pattern, ALTERNATIVES_MAX, &queue)) {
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

/* ---- Lists of names ---- */

bool glob_is_range(const char *text)
{
    const char *open = NULL;
    const char *close = NULL;
    for (const char *at = text; find_braces(at, &open, &close); at = close + 1) {
        if (parse_range(open, close, &(number_range){0})) {
            return !strpbrk(text, "*?[");
        }
    }
    return false;
}

tw_status glob_expand(const char *text, name_list *list, tw_error *error)
{
    if (strlen(text) > GLOB_MAX_BYTES) {
        return fail(error, TW_INVALID, "a name has at most %d bytes", GLOB_MAX_BYTES);
    }
    buffer queue = {0};
    buffer_append(&queue, text, strlen(text) + 1);
    size_t count = 0;
    bool fits = true;
    for (size_t at = 0; at < queue.size && !queue.failed && fits;) {
        char name[GLOB_MAX_BYTES + 1];
        at += (size_t)snprintf(name, sizeof name, "%s", queue.data + at) + 1;
        if (!expand(name, NAMES_MAX, &queue)) {
            buffer_append(&list->text, name, strlen(name) + 1);
            count++;
        }
        fits = count <= NAMES_MAX && queue.size <= NAMES_MAX_BYTES;
    }
    list->text.failed |= queue.failed;
    buffer_free(&queue);
    return fits ? name_list_sort(list, error)
                : fail(error, TW_INVALID, "braces stand for at most %d names", NAMES_MAX);
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

tw_status name_list_sort(name_list *list, tw_error *error)
{
    for (slice rest = buffer_slice(&list->text); !list->text.failed && rest.size > 0;) {
        const char *name = text_cut(&rest, '\0').data;
        buffer_append(&list->names, (const void *)&name, sizeof name);
    }
    if (list->text.failed || list->names.failed) {
        return fail_memory(error);
    }
    const char **names = BUFFER_ITEMS(list->names, const char *);
    size_t count = BUFFER_COUNT(list->names, const char *);
    if (count > 1) {
        qsort((void *)names, count, sizeof *names, compare_names);
    }
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        if (kept == 0 || strcmp(names[kept - 1], names[i]) != 0) {
            names[kept++] = names[i];
        }
    }
    list->names.size = kept * sizeof *names;
    return TW_OK;
}

void name_list_free(name_list *list)
{
    buffer_free(&list->text);
    buffer_free(&list->names);
}
