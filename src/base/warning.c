#include "base/warning.h"

#include "base/base.h"

#include <stdarg.h>
#include <stdio.h>
#include <sys/uio.h>
#include <unistd.h>

#define PREFIX "tensorwell: warning: "

void warning_print(const char *format, ...)
{
    char text[2 * sizeof(tw_error)];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    /* One write keeps the lines of several ranks apart. */
    struct iovec line[] = {
        {(char *)PREFIX, strlen(PREFIX)}, {text, strlen(text)}, {(char *)"\n", 1}};
    (void)!writev(STDERR_FILENO, line, COUNT_OF(line));
}

void warning_add(buffer *warning, const char *format, ...)
{
    char text[sizeof(tw_error)];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    buffer_printf(warning, "%s%s", warning->size > 0 ? "; " : "", text);
}
