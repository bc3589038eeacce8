/* Taking apart text that people typed or pasted, where a no-break space is a space too. */
#pragma once

#include "base/text.h"

#include <ctype.h>

static const char *const scan_spaces[] = {" ", "\t", "\xc2\xa0", "\xe2\x80\xaf", "\r", "\n"};

static inline bool starts_with_digit(slice text)
{
    return text.size > 0 && isdigit((uint8_t)text.data[0]);
}

static inline bool skip_space(slice *text)
{
    for (size_t i = 0; i < COUNT_OF(scan_spaces); i++) {
        if (text->size > 0 && text->data[0] == scan_spaces[i][0] &&
            text_skip(text, scan_spaces[i])) {
            return true;
        }
    }
    return false;
}

/* Without the spaces at either end. */
static inline slice trim_spaces(slice text)
{
    while (skip_space(&text)) {
    }
    for (size_t i = 0; text.size > 0 && !isgraph((uint8_t)text.data[text.size - 1]) &&
                       i < COUNT_OF(scan_spaces);) {
        bool found = slice_ends_with(text, slice_of(scan_spaces[i]));
        text.size -= found ? strlen(scan_spaces[i]) : 0;
        i = found ? 0 : i + 1;
    }
    return text;
}

static inline slice take_while(slice *text, int (*wanted)(int))
{
    slice taken = {text->data, 0};
    while (taken.size < text->size && wanted((uint8_t)text->data[taken.size])) {
        taken.size++;
    }
    *text = slice_from(*text, taken.size);
    return taken;
}
