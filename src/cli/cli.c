#include "cli/cli.h"

int cli_fail(const tw_error *error)
{
    cli_say(error->message);
    if (error->status == TW_CANCELLED) {
        progress_die();
    }
    return error->status == TW_INVALID ? EXIT_USAGE : EXIT_FAILURE;
}

tw_status cli_open_store(const arguments *given, bool write, tw_store **store, tw_error *error)
{
    tw_store_options options = {.struct_size = sizeof options, .write = write};
    tw_status status = tw_store_open(given->store, &options, store, error);
    if (status == TW_NOT_FOUND && given->word_count > 0) {
        error_prefix(error, "%s", given->words[0]);
    }
    return status;
}
