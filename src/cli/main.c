#include "cli/cli.h"

#include <errno.h>
#include <signal.h>

enum {
    OPTION_STORE = 0x100,
    OPTION_JSON,
    OPTION_CACHE_DIR,
    OPTION_CACHE_SIZE,
};

static const command *const commands[] = {
    &import_command, &export_command,  &ls_command,     &cat_command,   &rm_command,
    &check_command,  &compact_command, &feed_command,   &serve_command, &keys_command,
    &mark_command,   &doctor_command,  &replay_command, &fleet_command, &accept_command,
};

typedef struct invocation {
    const command *command;
    arguments given;
} invocation;

static const struct argp_option common_options[] = {
    {"store", OPTION_STORE, "STORE", 0,
     "A folder or s3://BUCKET/PREFIX (default: $TENSORWELL_STORE, else $XDG_DATA_HOME/tensorwell)",
     0},
    {"cache-dir", OPTION_CACHE_DIR, "FOLDER", 0,
     "Keep what comes from S3 here (default: $TENSORWELL_CACHE_DIR, else for a store "
     "$XDG_CACHE_HOME/tensorwell)",
     0},
    {"cache-size", OPTION_CACHE_SIZE, "SIZE", 0,
     "The most to keep there (default: $TENSORWELL_CACHE_SIZE, else half of the disk's free space)",
     0},
    {"json", OPTION_JSON, NULL, 0, "Print the result as JSON", 0},
    {0},
};

static error_t parse_common(int key, const char *text, struct argp_state *state)
{
    arguments *given = &((invocation *)state->input)->given;
    switch (key) {
    case OPTION_STORE:
        given->store = text;
        return 0;
    case OPTION_JSON:
        given->json = true;
        return 0;
    case OPTION_CACHE_DIR:
        return setenv("TENSORWELL_CACHE_DIR", text, 1);
    case OPTION_CACHE_SIZE:
        parse_size(state, text);
        return setenv("TENSORWELL_CACHE_SIZE", text, 1);
    default:
        return ARGP_ERR_UNKNOWN;
    }
}

static error_t parse_after_command(int key, char *text, struct argp_state *state)
{
    invocation *call = state->input;
    arguments *given = &call->given;
    if (key == ARGP_KEY_ARG && given->word_count < call->command->words_max) {
        given->words[given->word_count++] = text;
        return 0;
    }
    if (key == ARGP_KEY_END && given->word_count < call->command->words_min) {
        argp_error(state, "expected %s", call->command->usage);
    }
    return parse_common(key, text, state);
}

static void parse_command(invocation *call, int count, char **words)
{
    static char name[64];
    const command *c = call->command;
    char help[2048];
    snprintf(name, sizeof name, "tensorwell %s", c->name);
    snprintf(help, sizeof help, "%s.\v%s", c->summary, c->help);
    words[0] = name;
    const struct argp_child children[] = {{.argp = option_table_parser(&c->options)}, {0}};
    const struct argp parser = {common_options, parse_after_command, c->usage, help,
                                .children = children};
    argp_parse(&parser, count, words, 0, NULL, call);
}

static error_t parse_before_command(int key, char *text, struct argp_state *state)
{
    invocation *call = state->input;
    if (key == ARGP_KEY_NO_ARGS) {
        argp_state_help(state, stderr,
                        ARGP_HELP_SHORT_USAGE | ARGP_HELP_LONG | ARGP_HELP_DOC |
                            ARGP_HELP_EXIT_ERR);
    }
    if (key != ARGP_KEY_ARG) {
        return parse_common(key, text, state);
    }
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        if (strcmp(text, commands[i]->name) == 0) {
            call->command = commands[i];
            parse_command(call, state->argc - state->next + 1, state->argv + state->next - 1);
            state->next = state->argc;
            return 0;
        }
    }
    argp_error(state, "there is no command \"%s\"", text);
    return EINVAL;
}

static void describe_program(char *help, size_t size)
{
    int used =
        snprintf(help, size, "An object store for AI data that keeps GPUs fed.\vCommands:\n");
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        used += snprintf(help + used, size - (size_t)used, "  %-8s %s\n", commands[i]->name,
                         commands[i]->summary);
    }
    snprintf(help + used, size - (size_t)used,
             "\nExample:\n  tensorwell import ./photos tw://photos/\n  tensorwell feed tw://photos/"
             "\n\n`tensorwell COMMAND --help` says more.");
}

int main(int count, char **words)
{
    argp_program_version = "tensorwell " TW_VERSION;
    argp_err_exit_status = EXIT_USAGE;
    /* A write past `ulimit -f` then fails with an error that we can report. */
    signal(SIGXFSZ, SIG_IGN);

    char help[2048];
    describe_program(help, sizeof help);
    const struct argp parser = {common_options, parse_before_command, "COMMAND [ARGUMENT...]",
                                .doc = help};
    const char *after_command[count];
    invocation call = {.given.words = after_command};
    memset(after_command, 0, sizeof after_command);
    if (argp_parse(&parser, count, words, ARGP_IN_ORDER, NULL, &call) != 0 || !call.command) {
        return EXIT_USAGE;
    }
    int status = call.command->run(&call.given);
    if (fflush(stdout) != 0 || ferror(stdout)) {
        cli_say("cannot write the output");
        return EXIT_FAILURE;
    }
    return status;
}
