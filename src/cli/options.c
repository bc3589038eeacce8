#include "cli/options.h"

#include "base/buffer.h"
#include "base/text.h"

#include <assert.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#define OPTIONS_MAX 64
#define FIRST_KEY 0x200
#define PRICE_MAX 1000000

static const option_table *tables;
static size_t entry_count;
static const cli_option *entries[OPTIONS_MAX];
static struct argp_option described[OPTIONS_MAX + 1];

uint64_t parse_count(struct argp_state *state, const char *text, const cli_option *o)
{
    char *end = NULL;
    errno = 0;
    uint64_t value = strtoull(text, &end, 10);
    if (errno || end == text || *end || strchr(text, '-') || value < o->low || value > o->high) {
        argp_error(state,
                   "--%s takes from %" PRIu64 " to %" PRIu64
                   "; \"%s\" is not a whole number in that range",
                   o->name, o->low, o->high, text);
    }
    return value;
}

uint64_t parse_size(struct argp_state *state, const char *text)
{
    uint64_t bytes = 0;
    if (!text_size(text, &bytes)) {
        argp_error(state, "\"%s\" is not a size like 512MiB or 8GB", text);
    }
    return bytes;
}

double parse_amount(struct argp_state *state, const char *text, const char *unit, uint64_t high)
{
    char *end = NULL;
    double value = strtod(text, &end);
    if (end == text || *end || !(value >= 0 && value <= (double)high)) {
        argp_error(state, "\"%s\" is not a number of %s up to %" PRIu64, text, unit, high);
    }
    return value;
}

const char *parse_name(struct argp_state *state, const char *text, const cli_option *o)
{
    if (strlen(text) < o->low || strlen(text) > o->high || !text_is_utf8(slice_of(text))) {
        argp_error(state, "--%s takes UTF-8 text of %" PRIu64 " to %" PRIu64 " bytes", o->name,
                   o->low, o->high);
    }
    return text[0] ? text : NULL;
}

unsigned parse_word(struct argp_state *state, const char *text, const cli_option *o,
                    const char *const *words)
{
    for (unsigned i = 0; words[i]; i++) {
        if (text_matches(slice_of(text), words[i])) {
            return i;
        }
    }
    static buffer list;
    for (unsigned i = 0; words[i]; i++) {
        buffer_printf(&list, "%s%s", i == 0 ? "" : words[i + 1] ? ", " : " or ", words[i]);
    }
    argp_error(state, "--%s is \"%s\"; expected %s", o->name, text, buffer_text(&list));
    return 0;
}

void option_flag(struct argp_state *state, char *text, const cli_option *o)
{
    *(bool *)o->target = true;
}

void option_text(struct argp_state *state, char *text, const cli_option *o)
{
    *(const char **)o->target = text;
}

void option_name(struct argp_state *state, char *text, const cli_option *o)
{
    *(const char **)o->target = parse_name(state, text, o);
}

void option_count(struct argp_state *state, char *text, const cli_option *o)
{
    *(unsigned *)o->target = (unsigned)parse_count(state, text, o);
}

void option_delay(struct argp_state *state, char *text, const cli_option *o)
{
    *(double *)o->target = parse_amount(state, text, "seconds", o->high);
}

void option_seconds(struct argp_state *state, char *text, const cli_option *o)
{
    option_delay(state, text, o);
    if (*(double *)o->target == 0) {
        argp_error(state, "a time must be above 0 seconds");
    }
}

void option_size(struct argp_state *state, char *text, const cli_option *o)
{
    *(uint64_t *)o->target = parse_size(state, text);
}

void option_dollars(struct argp_state *state, char *text, const cli_option *o)
{
    *(double *)o->target = parse_amount(state, text + (*text == '$'), "dollars", PRICE_MAX);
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
    for (size_t i = 0; i < entry_count; i++) {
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

static void add_options(const cli_option *list)
{
    for (const cli_option *o = list; o && o->help; o++) {
        assert(entry_count < OPTIONS_MAX);
        int key = o->letter ? o->letter : FIRST_KEY + (int)entry_count;
        described[entry_count] =
            (struct argp_option){o->name, o->name ? key : 0, o->value_name,
                                 o->value_is_optional ? OPTION_ARG_OPTIONAL : 0, o->help};
        entries[entry_count++] = o;
    }
}

const struct argp *option_table_parser(const cli_option *common, const option_table *table)
{
    static const struct argp parser = {described, parse_option};
    entry_count = 0;
    add_options(common);
    for (tables = table; table; table = table->shared) {
        add_options(table->options);
    }
    described[entry_count] = (struct argp_option){0};
    return &parser;
}
