#include "cli/cli.h"
#include "cli/python_protocols.h"

#include <signal.h>

static const command *const commands[] = {
    &import_command,  &export_command, &cp_command,     &mv_command,     &sync_command,
    &ls_command,      &du_command,     &cat_command,    &rm_command,     &check_command,
    &compact_command, &feed_command,   &serve_command,  &keys_command,   &mark_command,
    &doctor_command,  &replay_command, &fleet_command,  &accept_command, &snapshot_command,
    &quota_command,   &backup_command, &drives_command, &init_command,
};

static const command *chosen;
static int chosen_at; /* its name's place among the program's words */
static arguments given;

static void set_cache_dir(struct argp_state *state, char *text, const cli_option *o)
{
    setenv("TENSORWELL_CACHE_DIR", text, 1);
}

static void set_cache_size(struct argp_state *state, char *text, const cli_option *o)
{
    parse_size(state, text);
    setenv("TENSORWELL_CACHE_SIZE", text, 1);
}

/* These may come before the command or after it. */
static const cli_option common_options[] = {
    {"store", "STORE",
     "A folder or s3://BUCKET/PREFIX (default: $TENSORWELL_STORE, else $XDG_DATA_HOME/tensorwell)",
     option_text, &given.store},
    {"cache-dir", "FOLDER",
     "Keep what comes from S3 here (default: $TENSORWELL_CACHE_DIR, else for a store "
     "$XDG_CACHE_HOME/tensorwell)",
     set_cache_dir},
    {"cache-size", "SIZE",
     "The most to keep there (default: $TENSORWELL_CACHE_SIZE, else half of the disk's free space)",
     set_cache_size},
    {"json", NULL, "Print the result as JSON", option_flag, &given.json},
    {0},
};

static error_t parse_after_command(int key, char *text, struct argp_state *state)
{
    if (key == ARGP_KEY_ARG && given.word_count < chosen->words_max) {
        given.words[given.word_count++] = text;
        return 0;
    }
    if (key == ARGP_KEY_END && given.word_count < chosen->words_min) {
        argp_error(state, "expected %s", chosen->usage);
    }
    return ARGP_ERR_UNKNOWN;
}

static void parse_command(int count, char **words)
{
    static char name[64];
    char help[2048];
    snprintf(name, sizeof name, "tensorwell %s", chosen->name);
    snprintf(help, sizeof help, "%s.\v%s", chosen->summary, chosen->help);
    words[0] = name;
    const struct argp_child children[] = {{option_table_parser(common_options, &chosen->options)},
                                          {0}};
    const struct argp parser = {NULL, parse_after_command, chosen->usage, help, children};
    argp_parse(&parser, count, words, 0, NULL, NULL);
}

static error_t parse_before_command(int key, char *text, struct argp_state *state)
{
    if (key == ARGP_KEY_NO_ARGS) {
        argp_state_help(state, stderr,
                        ARGP_HELP_SHORT_USAGE | ARGP_HELP_LONG | ARGP_HELP_DOC |
                            ARGP_HELP_EXIT_ERR);
    }
    if (key != ARGP_KEY_ARG) {
        return ARGP_ERR_UNKNOWN;
    }
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        chosen = strcmp(text, commands[i]->name) == 0 ? commands[i] : chosen;
    }
    if (!chosen) {
        argp_error(state, "there is no command \"%s\"", text);
    }
    chosen_at = state->next - 1;
    state->next = state->argc;
    return 0;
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
    const struct argp_child children[] = {{option_table_parser(common_options, &(option_table){0})},
                                          {0}};
    const struct argp parser = {NULL, parse_before_command, "COMMAND [ARGUMENT...]", help,
                                children};
    given.words = calloc((size_t)count, sizeof *given.words);
    if (!given.words || argp_parse(&parser, count, words, ARGP_IN_ORDER, NULL, NULL) != 0 ||
        !chosen) {
        return EXIT_USAGE;
    }
    parse_command(count - chosen_at, words + chosen_at);
    python_protocols_register();
    int status = chosen->run(&given);
    if (fflush(stdout) != 0 || ferror(stdout)) {
        cli_say("cannot write the output");
        return EXIT_FAILURE;
    }
    return status;
}
