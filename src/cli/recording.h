/* What the commands that measure share: the options that describe a rental, and `-o`. */
#pragma once

#include "cli/cli.h"
#include "record/record.h"

extern const option_table recording_options;

const record_origin *recording_origin(void);

/* Checks the destination, if there is one. Gives 0, or reports and gives the exit status. */
int recording_check(const arguments *given);

/* Writes an array of records there, with the same result. */
int recording_write(const arguments *given, const json_t *records);

/* Prints a record's notes, each after `label`. */
void recording_print_notes(const json_t *record, const char *label);

/* Gives `status` back; or ends the program, after Ctrl-C or if a thread is stuck. */
int recording_exit(const task *t, int status);
