/* The command that creates a store, or moves its catalog to PostgreSQL. */
#include "cli/cli.h"
#include "store/maintenance/move.h"
#include "store/open.h"

static const char *catalog_address;

static const cli_option options[] = {
    {"catalog", "URL", "Keep the catalog in this PostgreSQL database", option_text,
     (void *)&catalog_address},
    {0},
};

static tw_status initialize(const arguments *given, tw_store **store, tw_error *error)
{
    task moving = {0}; /* a move survives Ctrl-C as it does any kill */
    if (catalog_address) {
        TRY(store_move_catalog(given->store, catalog_address, &moving, error));
    }
    tw_store_options opening = {sizeof opening, .create = true};
    TRY(tw_store_open(given->store, &opening, store, error));
    const store_backend *backend = (*store)->backend;
    const char *kind = backend->catalog_is_remote ? "postgresql"
                       : backend->replicated      ? "log"
                                                  : "local";
    if (given->json) {
        cli_print_json(
            json_pack("{ss sI}", "catalog", kind, "moved_rows", (json_int_t)moving.objects));
    } else {
        printf("%s is ready%s\n", (*store)->name,
               backend->catalog_is_remote ? ", with its catalog in PostgreSQL" : "");
    }
    return TW_OK;
}

static int run_init(const arguments *given)
{
    tw_error error;
    tw_store *store = NULL;
    tw_status status = initialize(given, &store, &error);
    tw_store_close(store);
    return status == TW_OK ? EXIT_SUCCESS : cli_fail(&error);
}

const command init_command = {
    "init",
    "Create a store, or move its catalog to PostgreSQL",
    "",
    "Only --catalog needs this command, since the first write creates any other store. With "
    "--catalog, a shared store that exists moves to the database, and its running servers must "
    "then "
    "be started again. Keep the password in ~/.pgpass or PGPASSWORD.\n\n"
    "Example:\n  tensorwell init --store s3://data/store --catalog postgresql://me@db/tensorwell",
    0,
    0,
    .run = run_init,
    .options = {options},
};
