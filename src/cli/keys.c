#include "server/auth/keys.h"
#include "base/text.h"
#include "cli/cli.h"
#include "record/record.h"

static json_t *grants[2]; /* by right */
static const char *name;

static void parse_grant(struct argp_state *state, char *text, const cli_option *o)
{
    tw_error error;
    if (grant_parse(text, &(url){0}, &error) != TW_OK) {
        exit(cli_fail(&error));
    }
    json_t **list = o->target;
    *list = *list ? *list : json_array();
    json_array_append_new(*list, json_string(text));
}

static tw_status add(tw_store *store, bool json, tw_error *error)
{
    bool limited = grants[RIGHT_READ] || grants[RIGHT_WRITE];
    for (size_t i = 0; i < COUNT_OF(grants); i++) {
        grants[i] = grants[i] ? grants[i] : json_pack("[s*]", limited ? NULL : "tw://");
    }
    json_t *key = NULL;
    tw_status status = access_keys_add(store, name ? name : "", grants[RIGHT_READ],
                                       grants[RIGHT_WRITE], &key, error);
    if (status == TW_OK && json) {
        cli_print_json(json_incref(key));
    } else if (status == TW_OK) {
        cli_print_key(key);
    }
    json_decref(key);
    return status;
}

static void print_row(const json_t *key)
{
    char shown[4 * (KEY_MAX_BYTES + 80)];
    printf("%s  ", text_printable(slice_of(member_text(key, "access_key")), shown, sizeof shown));
    printf("%s  ", text_printable(slice_of(member_text(key, "created")), shown, sizeof shown));
    printf("%-12s", text_printable(slice_of(member_text(key, "name")), shown, sizeof shown));
    const char *const rights[] = {"read", "write"};
    for (size_t i = 0; i < COUNT_OF(rights); i++) {
        const json_t *addresses = json_object_get(key, rights[i]);
        for (size_t j = 0; j < json_array_size(addresses); j++) {
            slice address = slice_of(json_string_value(json_array_get(addresses, j)));
            printf("  %s %s", rights[i], text_printable(address, shown, sizeof shown));
        }
    }
    putchar('\n');
}

static tw_status list(tw_store *store, bool json, tw_error *error)
{
    json_t *keys = NULL;
    TRY(access_keys_read(store, &keys, error));
    for (size_t i = 0; i < json_array_size(keys); i++) {
        json_object_del(json_array_get(keys, i), "secret_key");
        if (!json) {
            print_row(json_array_get(keys, i));
        }
    }
    (json ? cli_print_json : json_decref)(keys);
    return TW_OK;
}

static tw_status act(const arguments *given, tw_store **store, tw_error *error)
{
    const char *action = given->words[0];
    const char *id = given->words[1];
    bool adds = strcmp(action, "add") == 0;
    bool removes = strcmp(action, "remove") == 0;
    if ((!adds && !removes && strcmp(action, "list") != 0) || removes != (id != NULL)) {
        return fail(error, TW_INVALID,
                    "expected `keys add`, `keys list` or `keys remove ACCESS_KEY`");
    }
    if (!adds && (name || grants[RIGHT_READ] || grants[RIGHT_WRITE])) {
        return fail(error, TW_INVALID, "--read, --write and --name belong to `keys add`");
    }
    tw_store_options options = {.struct_size = sizeof options, .write = removes, .create = adds};
    TRY(tw_store_open(given->store, &options, store, error));
    if (!removes) {
        return (adds ? add : list)(*store, given->json, error);
    }
    TRY(access_keys_remove(*store, id, error));
    if (given->json) {
        cli_print_json(json_pack("{ss}", "removed", id));
    } else {
        printf("%s removed\n", id);
    }
    return TW_OK;
}

static int run_keys(const arguments *given)
{
    tw_error error;
    tw_store *store = NULL;
    tw_status status = act(given, &store, &error);
    tw_store_close(store);
    return status == TW_OK ? EXIT_SUCCESS : cli_fail(&error);
}

static const cli_option option_list[] = {
    {"read", "URL", "It may read and list this bucket, folder or object", parse_grant,
     &grants[RIGHT_READ]},
    {"write", "URL", "It may write and delete there", parse_grant, &grants[RIGHT_WRITE]},
    {"name", "TEXT", "What `keys list` calls it", option_text, &name},
    {0},
};

const command keys_command = {
    "keys",
    "Add, list or remove the S3 server's access keys",
    "add | list | remove ACCESS_KEY",
    "--read and --write may be repeated, and tw:// means every bucket. With neither, the key may "
    "do everything. A running server heeds a change at once.\n\nExample:\n"
    "  tensorwell keys add --name trainer --read tw://photos/ --write tw://runs/42/",
    1,
    2,
    run_keys,
    {option_list},
};
