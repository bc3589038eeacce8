#include "base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static tw_status status_of_errno(int code)
{
    switch (code) {
    case ENOENT:
        return TW_NOT_FOUND;
    case EACCES:
    case EPERM:
    case EROFS:
        return TW_DENIED;
    case ENOSPC:
    case EDQUOT:
        return TW_NO_SPACE;
    case ENOMEM:
        return TW_NO_MEMORY;
    default:
        return TW_IO;
    }
}

/* What is too long loses its middle, as a cause usually follows a name. */
static void format_shortened(char *text, size_t size, const char *format, va_list arguments)
{
    va_list again;
    va_copy(again, arguments);
    char *whole = NULL;
    if ((size_t)vsnprintf(text, size, format, arguments) >= size &&
        vasprintf(&whole, format, again) > 0) {
        size_t kept = size / 2;
        snprintf(text + size - kept - sizeof "...", kept + sizeof "...", "...%s",
                 whole + strlen(whole) - kept);
        free(whole);
    }
    va_end(again);
}

static void error_format(tw_error *error, tw_status status, const char *tail, const char *format,
                         va_list arguments)
{
    /* The tail holds the cause, so a long name gives way to it. */
    size_t tail_size = tail ? strnlen(tail, sizeof error->message - 256) : 0;
    error->status = status;
    format_shortened(error->message, sizeof error->message - tail_size - 2, format, arguments);
    if (tail) {
        size_t used = strlen(error->message);
        snprintf(error->message + used, sizeof error->message - used, ": %s", tail);
    }
}

void error_set(tw_error *error, tw_status status, const char *format, ...)
{
    if (error) {
        va_list arguments;
        va_start(arguments, format);
        error_format(error, status, NULL, format, arguments);
        va_end(arguments);
    }
}

tw_status error_set_errno(tw_error *error, int code, const char *format, ...)
{
    tw_status status = status_of_errno(code);
    if (error) {
        char text[128];
        va_list arguments;
        va_start(arguments, format);
        error_format(error, status, strerror_r(code, text, sizeof text), format, arguments);
        va_end(arguments);
    }
    return status;
}

void error_prefix(tw_error *error, const char *format, ...)
{
    if (error) {
        tw_error cause = *error;
        va_list arguments;
        va_start(arguments, format);
        error_format(error, cause.status, cause.message, format, arguments);
        va_end(arguments);
    }
}
