#include "cli/output.h"

#include "base/text.h"
#include "record/record.h"

#include <stdarg.h>
#include <unistd.h>

void cli_say(const char *message)
{
    char shown[4 * sizeof(tw_error)];
    /* On a terminal, it takes the place of the progress line. */
    fprintf(stderr, "%stensorwell: %s\n", isatty(STDERR_FILENO) ? "\r\033[K" : "",
            text_printable(slice_of(message), shown, sizeof shown));
}

void cli_note(const char *format, ...)
{
    char text[sizeof(tw_error)];
    va_list values;
    va_start(values, format);
    vsnprintf(text, sizeof text, format, values);
    va_end(values);
    cli_say(text);
}

void cli_print_key(const json_t *key)
{
    printf("export AWS_ACCESS_KEY_ID=%s\nexport AWS_SECRET_ACCESS_KEY=%s\n",
           member_text(key, "access_key"), member_text(key, "secret_key"));
}

void cli_print_json(json_t *result)
{
    json_dumpf(result, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(6));
    putchar('\n');
    json_decref(result);
}

const char *cli_size(uint64_t bytes, char text[SIZE_TEXT_BYTES])
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    int unit = (63 - __builtin_clzll(bytes | 1)) / 10;
    snprintf(text, SIZE_TEXT_BYTES, "%.*f %s", unit > 0,
             (double)bytes / (double)(1ULL << (10 * unit)), units[unit]);
    return text;
}
