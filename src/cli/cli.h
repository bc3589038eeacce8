/* What the commands share: their arguments, their output, and Ctrl-C. */
#pragma once

#include "base/base.h"
#include "base/task.h"

#include <argp.h>
#include <jansson.h>

#define EXIT_USAGE 2
#define EXIT_UNDECIDED 3 /* could not measure, or cannot decide */

typedef struct arguments {
    const char *store;
    bool json;
    const char **words;
    size_t word_count;
} arguments;

typedef struct command {
    const char *name;
    const char *summary;
    const char *usage;
    const char *help; /* follows the options */
    size_t words_min;
    size_t words_max;
    const struct argp *options; /* its own, or NULL */
    int (*run)(const arguments *given);
    const struct option_table *option_table; /* instead of `options` */
} command;

extern const command import_command, export_command, ls_command, cat_command, rm_command,
    check_command, compact_command, feed_command, serve_command, keys_command, mark_command,
    doctor_command, replay_command, fleet_command, accept_command;

/* Writes a message to standard error. Any thread may call it. */
void cli_say(const char *message);

/* Reports a failure, and returns the exit status for it. */
int cli_fail(const tw_error *error);

/* Opens the store. If there is none, the error names the address that the command was given. */
tw_status cli_open_store(const arguments *given, bool write, tw_store **store, tw_error *error);

/* Prints a result and frees it. */
void cli_print_json(json_t *result);

/* Prints an access key as a shell would take it. */
void cli_print_key(const json_t *key);

#define SIZE_TEXT_BYTES 16
const char *cli_size(uint64_t bytes, char text[SIZE_TEXT_BYTES]);

/* Starts the program's one task, which Ctrl-C cancels; a second Ctrl-C kills. Its progress goes to
 * standard error, with `verb` for what is done to the objects; NULL for no progress. */
task *progress_start(const char *verb);

/* Ends the progress, and returns the seconds that have passed. */
double progress_stop(void);

/* Ends the program as the signal that cancelled the task would have. */
void progress_die(void);
