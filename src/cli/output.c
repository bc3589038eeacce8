#include "cli/cli.h"

#include "base/text.h"

#include <stdlib.h>
#include <unistd.h>

void cli_say(const char *message)
{
    char shown[4 * sizeof(tw_error)];
    /* On a terminal, it takes the place of the progress line. */
    fprintf(stderr, "%stensorwell: %s\n", isatty(STDERR_FILENO) ? "\r\033[K" : "",
            text_printable(slice_of(message), shown, sizeof shown));
}

int cli_fail(const tw_error *error)
{
    cli_say(error->message);
    if (error->status == TW_CANCELLED) {
        progress_die();
    }
    return error->status == TW_INVALID ? EXIT_USAGE : EXIT_FAILURE;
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
