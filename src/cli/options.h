/* A command's options as a table: each entry has its help, its parser, and where its value goes. */
#pragma once

#include "base/base.h"

#include <argp.h>

typedef struct cli_option cli_option;

/* Ends the program with a message if the text is no value of the option. */
typedef void option_fn(struct argp_state *state, char *text, const cli_option *o);

/* An entry with only a `help` is a heading over those that follow. */
struct cli_option {
    const char *name;
    const char *value_name; /* NULL for a flag */
    const char *help;
    option_fn *parse;
    void *target;
    uint64_t low, high;
    char letter;
    bool value_is_optional; /* if it is left out, `parse` gets NULL */
};

typedef struct option_table {
    const cli_option *options;                /* up to an entry of zeros; or NULL */
    void (*settle)(struct argp_state *state); /* checks them together at the end; or NULL */
    const struct option_table *shared;        /* more options, which are settled first; or NULL */
} option_table;

option_fn option_flag;    /* to a bool */
option_fn option_text;    /* to a const char * */
option_fn option_name;    /* the same, for UTF-8 of `low` to `high` bytes; empty gives NULL */
option_fn option_count;   /* to an unsigned, from `low` to `high` */
option_fn option_seconds; /* to a double, above 0 and up to `high` */
option_fn option_delay;   /* the same, but it may be 0 */
option_fn option_size;    /* to a uint64_t, from a text like 512MiB */
option_fn option_dollars; /* to a double */

/* Parts for other options' parsers. Each ends the program with a message if the text is wrong. */
uint64_t parse_count(struct argp_state *state, const char *text, const cli_option *o);
uint64_t parse_size(struct argp_state *state, const char *text);
double parse_amount(struct argp_state *state, const char *text, const char *unit, uint64_t high);
const char *parse_name(struct argp_state *state, const char *text, const cli_option *o);

/* The index of the text in `words`, which ends with NULL. Case does not matter. */
unsigned parse_word(struct argp_state *state, const char *text, const cli_option *o,
                    const char *const *words);

/* A parser for the options `common` and those of `table`. It holds until the next call. */
const struct argp *option_table_parser(const cli_option *common, const option_table *table);
