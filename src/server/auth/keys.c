/* The document of access keys, which the store's back end keeps. */
#include "server/auth/keys.h"

#include "base/clock.h"
#include "base/text.h"

#include <openssl/rand.h>

/* A reader of version 1 would take a key that expires for one that lasts. So a document has
 * version 2 while it has such a key, and only then. */
#define KEYS_VERSION 2
#define KEYS_MAX 10000
#define NAME_MAX_BYTES 128
#define ID_LETTERS 20
#define SECRET_LETTERS 48 /* of 5 bits each */

tw_status grant_parse(const char *address, url *place, tw_error *error)
{
    *place = (url){{"", 0}, {"", 0}};
    return text_matches(slice_of(address), "tw://") ? TW_OK : url_parse(address, place, error);
}

static bool are_grants(const json_t *addresses)
{
    bool sound = json_is_array(addresses);
    for (size_t i = 0; sound && i < json_array_size(addresses); i++) {
        const char *address = json_string_value(json_array_get(addresses, i));
        sound = address && grant_parse(address, &(url){0}, NULL) == TW_OK;
    }
    return sound;
}

static bool is_expiry(const json_t *value)
{
    return !value || (json_is_string(value) && time_decode(slice_of(json_string_value(value)),
                                                           KEY_TIME_FORMAT, &(int64_t){0}));
}

static tw_status check_keys(json_t *document, json_t **keys, tw_error *error)
{
    json_int_t version = json_integer_value(json_object_get(document, "version"));
    if (version > KEYS_VERSION) {
        return fail(error, TW_UNSUPPORTED,
                    "a newer Tensorwell wrote it (format version %lld; this one reads up to %d); "
                    "upgrade Tensorwell",
                    version, KEYS_VERSION);
    }
    json_t *found = json_object_get(document, "keys");
    if (version < 1 || !json_is_array(found)) {
        return fail(error, TW_CORRUPT, "it lacks \"version\" or \"keys\"");
    }
    for (size_t i = 0; i < json_array_size(found); i++) {
        const json_t *key = json_array_get(found, i);
        if (json_string_length(json_object_get(key, "access_key")) == 0 ||
            json_string_length(json_object_get(key, "secret_key")) == 0 ||
            !is_expiry(json_object_get(key, "expires")) ||
            !are_grants(json_object_get(key, "read")) ||
            !are_grants(json_object_get(key, "write"))) {
            return fail(error, TW_CORRUPT, "key number %zu is malformed", i + 1);
        }
    }
    *keys = json_incref(found);
    return TW_OK;
}

/* A store without a document, whose `text` is NULL, has no keys. */
static tw_status parse_keys(const tw_store *store, const buffer *text, json_t **keys,
                            tw_error *error)
{
    if (!text) {
        *keys = json_array();
        return *keys ? TW_OK : fail_memory(error);
    }
    json_error_t where;
    json_t *document = json_loadb(text->data, text->size, 0, &where);
    /* Jansson's own message may quote a secret. */
    tw_status status = document ? check_keys(document, keys, error)
                                : fail(error, TW_CORRUPT, "line %d is not JSON", where.line);
    json_decref(document);
    if (status != TW_OK) {
        error_prefix(error, "%s%s", store->name, store->backend->keys_name);
    }
    return status;
}

tw_status access_keys_read(const tw_store *store, json_t **keys, tw_error *error)
{
    buffer text = {0};
    bool found = false;
    *keys = NULL;
    tw_status status = store->backend->read_keys(store, &text, &found, error);
    status = status == TW_OK ? parse_keys(store, found ? &text : NULL, keys, error) : status;
    buffer_free(&text);
    return status;
}

static tw_status encode_keys(json_t *keys, buffer *to, tw_error *error)
{
    int version = 1;
    for (size_t i = 0; i < json_array_size(keys); i++) {
        version = json_object_get(json_array_get(keys, i), "expires") ? KEYS_VERSION : version;
    }
    json_t *document = json_pack("{si sO}", "version", version, "keys", keys);
    char *text = json_dumps(document, JSON_INDENT(2));
    json_decref(document);
    if (!text) {
        return fail_memory(error);
    }
    buffer_add_text(to, text);
    free(text);
    return to->failed ? fail_memory(error) : TW_OK;
}

typedef tw_status change_fn(json_t *keys, const void *argument, tw_error *error);

typedef struct keys_edit {
    const tw_store *store;
    change_fn *change;
    const void *argument;
} keys_edit;

static tw_status edit_document(void *context, const buffer *old, buffer *edited, tw_error *error)
{
    const keys_edit *edit = context;
    json_t *keys = NULL;
    TRY(parse_keys(edit->store, old, &keys, error));
    tw_status status = edit->change(keys, edit->argument, error);
    status = status == TW_OK ? encode_keys(keys, edited, error) : status;
    json_decref(keys);
    return status;
}

static tw_status keys_change(tw_store *store, change_fn *change, const void *argument,
                             tw_error *error)
{
    if (!store->writable) {
        return fail(error, TW_DENIED, "%s: the store is read-only", store->name);
    }
    return store->backend->edit_keys(store, edit_document, &(keys_edit){store, change, argument},
                                     error);
}

/* The number of keys if it is not there. */
static size_t index_of(const json_t *keys, const char *id)
{
    size_t i = 0;
    while (i < json_array_size(keys) &&
           strcmp(json_string_value(json_object_get(json_array_get(keys, i), "access_key")), id) !=
               0) {
        i++;
    }
    return i;
}

bool access_keys_drop(json_t *keys, const char *id)
{
    return json_array_remove(keys, index_of(keys, id)) == 0;
}

bool access_key_is_usable(const char *id, const char *secret)
{
    return id[0] && secret[0] && !strpbrk(id, ", \t\r\n") && !strpbrk(secret, "\r\n") &&
           text_is_utf8(slice_of(id)) && text_is_utf8(slice_of(secret));
}

static tw_status append_key(json_t *keys, const void *key, tw_error *error)
{
    const char *id = json_string_value(json_object_get(key, "access_key"));
    if (index_of(keys, id) < json_array_size(keys)) {
        return fail(error, TW_INVALID, "%s: the store has this key already; remove it first", id);
    }
    if (json_array_size(keys) >= KEYS_MAX) {
        return fail(error, TW_INVALID, "a store has at most %d keys; remove one first", KEYS_MAX);
    }
    return json_array_append(keys, (json_t *)key) == 0 ? TW_OK : fail_memory(error);
}

static bool random_letters(char *text, int count)
{
    bool sound = RAND_priv_bytes((uint8_t *)text, count) == 1;
    for (int i = 0; i < count; i++) {
        text[i] = "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567"[text[i] & 31];
    }
    return sound;
}

static json_t *time_json(int64_t seconds)
{
    buffer text = {0};
    time_encode(&text, KEY_TIME_FORMAT, seconds);
    json_t *value = json_string(buffer_text(&text));
    buffer_free(&text);
    return value;
}

tw_status access_keys_add(tw_store *store, const new_key *wanted, json_t **added, tw_error *error)
{
    char id[ID_LETTERS + 1] = "TW";
    char secret[SECRET_LETTERS + 1] = "";
    *added = NULL;
    if (strlen(wanted->name) > NAME_MAX_BYTES || !text_is_utf8(slice_of(wanted->name))) {
        return fail(error, TW_INVALID, "a key's name has at most %d bytes of UTF-8",
                    NAME_MAX_BYTES);
    }
    if (wanted->id && (!access_key_is_usable(wanted->id, wanted->secret) ||
                       MAX(strlen(wanted->id), strlen(wanted->secret)) > NAME_MAX_BYTES)) {
        return fail(
            error, TW_INVALID,
            "an access key must be text without commas or spaces, and its secret one line of "
            "text, each of 1 to %d bytes",
            NAME_MAX_BYTES);
    }
    if (!random_letters(id + 2, ID_LETTERS - 2) || !random_letters(secret, SECRET_LETTERS)) {
        return fail(error, TW_IO, "OpenSSL gives no random bytes");
    }
    *added = json_pack("{ss ss ss so sO sO}", "access_key", wanted->id ? wanted->id : id,
                       "secret_key", wanted->id ? wanted->secret : secret, "name", wanted->name,
                       "created", time_json(clock_ns(CLOCK_REALTIME) / NS_PER_S), "read",
                       wanted->read, "write", wanted->write);
    if (!*added || (wanted->expires_s != 0 &&
                    json_object_set_new(*added, "expires", time_json(wanted->expires_s)) != 0)) {
        return fail_memory(error);
    }
    return keys_change(store, append_key, *added, error);
}

static tw_status drop_key(json_t *keys, const void *id, tw_error *error)
{
    if (access_keys_drop(keys, id)) {
        return TW_OK;
    }
    return fail(error, TW_NOT_FOUND, "%s: no such access key; `tensorwell keys list` shows them",
                (const char *)id);
}

tw_status access_keys_remove(tw_store *store, const char *id, tw_error *error)
{
    return keys_change(store, drop_key, id, error);
}
