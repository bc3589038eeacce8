#include "server/auth/keys.h"
#include "base/clock.h"
#include "base/text.h"
#include "cli/cli.h"
#include "record/record.h"
#include "s3/protocol/xml.h"

#define DAY_S 86400
#define LIFETIME_MAX_S ((int64_t)100 * 366 * DAY_S)

static json_t *grants[2]; /* by right */
static const char *name;
static new_key wanted;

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

/* A number and its unit. */
static bool parse_lifetime(slice text, int64_t *seconds)
{
    static const struct {
        const char *names;
        int64_t seconds;
    } units[] = {{"s second seconds", 1},
                 {"m min minute minutes", 60},
                 {"h hour hours", 3600},
                 {"d day days", DAY_S},
                 {"w week weeks", 7 * DAY_S}};
    uint64_t count = 0;
    size_t digits = strspn(text.data, "0123456789");
    slice unit = text_trim(slice_from(text, digits));
    for (size_t i = 0; text_number((slice){text.data, digits}, &count) && i < COUNT_OF(units);
         i++) {
        if (xml_code_is_among(unit, units[i].names)) {
            *seconds = (int64_t)MIN(count, LIFETIME_MAX_S + 1) * units[i].seconds;
            return true;
        }
    }
    return false;
}

static void parse_expiry(struct argp_state *state, char *text, const cli_option *o)
{
    int64_t now_s = clock_ns(CLOCK_REALTIME) / NS_PER_S;
    int64_t lifetime_s = 0;
    if (!parse_lifetime(slice_of(text), &lifetime_s)) {
        int64_t day_first_ns = 0;
        int64_t month_first_ns = 0;
        bool day_first = time_decode_loosely(slice_of(text), true, &day_first_ns);
        bool month_first = time_decode_loosely(slice_of(text), false, &month_first_ns);
        if (!day_first && !month_first) {
            argp_error(state,
                       "--expires takes a time such as 12h or 30d, or a date such as 2030-01-31");
        }
        if (day_first && month_first && day_first_ns != month_first_ns) {
            argp_error(state, "%s: the day and the month could be either; write YYYY-MM-DD", text);
        }
        lifetime_s = (day_first ? day_first_ns : month_first_ns) / NS_PER_S - now_s;
    }
    if (lifetime_s <= 0 || lifetime_s > LIFETIME_MAX_S) {
        argp_error(state, "%s: --expires must be in the future, and within 100 years", text);
    }
    wanted.expires_s = now_s + lifetime_s;
}

/* Other users of the machine can see a command's arguments, but not its input. */
static void parse_secret(struct argp_state *state, char *text, const cli_option *o)
{
    static char line[1024];
    if (strcmp(text, "-") == 0) {
        if (!fgets(line, sizeof line, stdin)) {
            argp_error(state, "--secret-key -: standard input is empty");
        }
        text = line;
        text[strcspn(text, "\r\n")] = '\0';
    }
    wanted.secret = text;
}

static tw_status add(tw_store *store, bool json, tw_error *error)
{
    bool limited = grants[RIGHT_READ] || grants[RIGHT_WRITE];
    for (size_t i = 0; i < COUNT_OF(grants); i++) {
        grants[i] = grants[i] ? grants[i] : json_pack("[s*]", limited ? NULL : "tw://");
    }
    json_t *key = NULL;
    wanted.name = name ? name : "";
    wanted.read = grants[RIGHT_READ];
    wanted.write = grants[RIGHT_WRITE];
    tw_status status = access_keys_add(store, &wanted, &key, error);
    if (status == TW_OK && json) {
        cli_print_json(json_incref(key));
    } else if (status == TW_OK && wanted.id) {
        printf("%s added\n", wanted.id);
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
    const char *expires = json_string_value(json_object_get(key, "expires"));
    int64_t expires_s = 0;
    if (expires && time_decode(slice_of(expires), KEY_TIME_FORMAT, &expires_s)) {
        bool is_past = expires_s <= clock_ns(CLOCK_REALTIME) / NS_PER_S;
        printf("  %s %s", is_past ? "expired" : "expires", expires);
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
    if (!adds && (wanted.id || wanted.secret || wanted.expires_s)) {
        return fail(error, TW_INVALID,
                    "--access-key, --secret-key and --expires belong to `keys add`");
    }
    if (!wanted.id != !wanted.secret) {
        return fail(error, TW_INVALID, "--access-key and --secret-key go together");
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
    {"expires", "WHEN", "It stops working after a time such as 30d, or at a date, in UTC",
     .parse = parse_expiry},
    {"access-key", "ID", "Adopt a key that clients have already, rather than make one", option_text,
     &wanted.id},
    {"secret-key", "SECRET", "That key's secret; - reads it from standard input",
     .parse = parse_secret},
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
