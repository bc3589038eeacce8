/* What the commands share: their description, their arguments and their exit statuses. */
#pragma once

#include "cli/options.h"
#include "cli/output.h"
#include "cli/progress.h"

#include <inttypes.h>
#include <stdlib.h>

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
    int (*run)(const arguments *given);
    option_table options; /* beside those that all commands have */
} command;

extern const command import_command, export_command, cp_command, mv_command, sync_command,
    ls_command, du_command, cat_command, rm_command, check_command, compact_command, feed_command,
    serve_command, keys_command, mark_command, doctor_command, replay_command, fleet_command,
    accept_command, snapshot_command, quota_command, backup_command, drives_command, init_command;

/* Reports a failure, and returns the exit status for it. */
int cli_fail(const tw_error *error);

/* Opens the store. If there is none, the error names the address that the command was given. */
tw_status cli_open_store(const arguments *given, bool write, tw_store **store, tw_error *error);
