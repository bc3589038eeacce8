#include "cli/options.h"

#include "cli/parse.h"

#include <assert.h>

#define OPTIONS_MAX 64
#define FIRST_KEY 0x200

static const option_table *tables;
static const cli_option *entries[OPTIONS_MAX];
static struct argp_option described[OPTIONS_MAX + 1];

void option_flag(struct argp_state *state, char *text, const cli_option *o)
{
    *(bool *)o->target = true;
}

void option_text(struct argp_state *state, char *text, const cli_option *o)
{
    *(const char **)o->target = text;
}

void option_count(struct argp_state *state, char *text, const cli_option *o)
{
    *(unsigned *)o->target =
        (unsigned)parse_count(state, text, (uint64_t)o->low, (uint64_t)o->high);
}

void option_seconds(struct argp_state *state, char *text, const cli_option *o)
{
    *(double *)o->target = parse_seconds(state, text, o->high);
}

static void settle(const option_table *table, struct argp_state *state)
{
    if (table->shared) {
        settle(table->shared, state);
    }
    if (table->settle) {
        table->settle(state);
    }
}

static error_t parse_option(int key, char *text, struct argp_state *state)
{
    for (size_t i = 0; i < OPTIONS_MAX && entries[i]; i++) {
        if (entries[i]->name && described[i].key == key) {
            entries[i]->parse(state, text, entries[i]);
            return 0;
        }
    }
    if (key == ARGP_KEY_SUCCESS) {
        settle(tables, state);
    }
    return ARGP_ERR_UNKNOWN;
}

const struct argp *option_table_parser(const option_table *table)
{
    static const struct argp parser = {described, parse_option};
    int count = 0;
    for (tables = table; table; table = table->shared) {
        for (const cli_option *o = table->options; o->help; o++, count++) {
            assert(count < OPTIONS_MAX);
            int key = o->letter ? o->letter : FIRST_KEY + count;
            described[count] =
                (struct argp_option){o->name, o->name ? key : 0, o->value_name, .doc = o->help};
            entries[count] = o;
        }
    }
    return &parser;
}
