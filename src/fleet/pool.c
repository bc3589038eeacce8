#include "fleet/pool.h"

#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>

#define NAME_MAX_BYTES 16384
#define SENTENCE_MAX_BYTES 4000

buffer pool_keep(pool *p, buffer list)
{
    if (!list.failed && list.data) {
        LIST_ADD(p->blocks, list);
    }
    if (list.failed || p->blocks.failed) {
        p->failed = true;
        p->blocks.failed = false;
        buffer_free(&list);
    }
    return list;
}

const char *pool_adopt(pool *p, char *text)
{
    /* With no capacity, buffer_free takes it for malloc's. */
    text = pool_keep(p, (buffer){text, .failed = !text}).data;
    return text ? text : "";
}

const char *pool_copy(pool *p, slice text)
{
    return pool_adopt(p, strndup(text.data, text.size));
}

const char *pool_text(pool *p, const char *text)
{
    char shown[NAME_MAX_BYTES];
    return pool_copy(p, slice_of(text_printable(slice_of(text), shown, sizeof shown)));
}

const char *pool_printf(pool *p, const char *format, ...)
{
    char text[SENTENCE_MAX_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    return pool_text(p, text);
}

void pool_free(pool *p)
{
    FOR_EACH (buffer, block, p->blocks) {
        buffer_free(block);
    }
    buffer_free(&p->blocks);
}
