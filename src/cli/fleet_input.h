/* What `fleet` and `accept` share: the options that say what to read, and the reading. */
#pragma once

#include "cli/cli.h"
#include "fleet/fleet.h"

extern const option_table fleet_input_options;

/* The fleet that those options go to. */
extern fleet fleet_input;

/* Adds to a `choices`. */
option_fn option_choice;

/* Reads the command's words from `first` on, and the price sheet if one was named. */
tw_status fleet_input_read(const arguments *given, size_t first, tw_error *error);

/* Prints a result, and frees it. NULL is a lack of memory. */
tw_status fleet_print_json(json_t *result, tw_error *error);

/* Says what was wrong with the input, and frees the fleet. */
void fleet_input_close(void);
