/* The file of access keys. It is replaced whole, so a server never reads half of it. A shared store
 * keeps the same document in its catalog. */
#include "server/auth/keys.h"

#include "base/clock.h"
#include "base/io.h"
#include "base/text.h"
#include "store/local/permissions.h"
#include "store/locks.h"
#include "store/shared/shared.h"

#include <errno.h>
#include <openssl/rand.h>
#include <unistd.h>

#define KEYS_VERSION 1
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
            !are_grants(json_object_get(key, "read")) ||
            !are_grants(json_object_get(key, "write"))) {
            return fail(error, TW_CORRUPT, "key number %zu is malformed", i + 1);
        }
    }
    *keys = json_incref(found);
    return TW_OK;
}

/* `code` is the outcome of reading the text, which this frees. */
static tw_status parse_keys(const tw_store *store, int code, buffer *text, json_t **keys,
                            tw_error *error)
{
    json_error_t where;
    code = code == 0 && store->shared && text->size == 0 ? ENOENT : code;
    json_t *document = code ? NULL : json_loadb(text->data, text->size, 0, &where);
    buffer_free(text);
    *keys = NULL;
    if (code == ENOENT) {
        *keys = json_array();
        return *keys ? TW_OK : fail_memory(error);
    }
    /* Jansson's own message may quote a secret. */
    tw_status status = code       ? fail_errno(error, code, "cannot read it")
                       : document ? check_keys(document, keys, error)
                                  : fail(error, TW_CORRUPT, "line %d is not JSON", where.line);
    json_decref(document);
    if (status != TW_OK) {
        error_prefix(error, store->shared ? "%s: the access keys" : "%s/" KEYS_NAME, store->name);
    }
    return status;
}

tw_status access_keys_read(const tw_store *store, json_t **keys, tw_error *error)
{
    buffer text = {0};
    shared *sh = store->shared;
    if (!sh) {
        int code = io_read_file(store->folder_fd, KEYS_NAME, &text);
        /* The link may lead to a secret that is not mounted yet. New keys would replace it. */
        if (code == ENOENT && readlinkat(store->folder_fd, KEYS_NAME, &(char){0}, 1) > 0) {
            code = ENOLINK;
        }
        return parse_keys(store, code, &text, keys, error);
    }
    pthread_mutex_lock(&sh->mutex);
    buffer_add(&text, buffer_slice(&sh->keys));
    pthread_mutex_unlock(&sh->mutex);
    return parse_keys(store, text.failed ? ENOMEM : 0, &text, keys, error);
}

/* The caller frees it. */
static char *keys_as_text(json_t *keys)
{
    json_t *document = json_pack("{si sO}", "version", KEYS_VERSION, "keys", keys);
    char *text = json_dumps(document, JSON_INDENT(2));
    json_decref(document);
    return text;
}

static int write_private(const tw_store *store, const char *name, const char *text)
{
    io_unlink(store->folder_fd, name);
    int fd = openat(store->folder_fd, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    struct stat folder = {0};
    int code = fd < 0 ? errno : io_stat(store->folder_fd, &folder);
    /* So that a key that root adds reaches a server that runs as the store's owner. */
    if (code == 0 && geteuid() == 0 && fchown(fd, folder.st_uid, folder.st_gid) != 0) {
        code = errno;
    }
    store_grant_group(store, name);
    code = code ? code : io_write(fd, text, strlen(text), 0);
    code = code ? code : io_sync(fd);
    io_close(&fd);
    return code;
}

static tw_status keys_write(const tw_store *store, json_t *keys, tw_error *error)
{
    char *text = keys_as_text(keys);
    int code = text ? write_private(store, KEYS_NAME ".new", text) : ENOMEM;
    code = code ? code : io_rename(store->folder_fd, KEYS_NAME ".new", KEYS_NAME);
    code = code ? code : io_sync_folder(store->folder_fd, ".");
    free(text);
    return code ? fail_errno(error, code, "cannot write %s/" KEYS_NAME, store->folder) : TW_OK;
}

typedef tw_status change_fn(json_t *keys, const void *argument, tw_error *error);

typedef struct shared_change {
    const tw_store *store;
    change_fn *change;
    const void *argument;
} shared_change;

static tw_status change_in_catalog(void *context, catalog *c, tw_error *error)
{
    const shared_change *wanted = context;
    buffer old = {0};
    int64_t version = 0;
    json_t *keys = NULL;
    tw_status status = catalog_fact(c, FACT_KEYS, &version, &old, error);
    status = status == TW_OK ? parse_keys(wanted->store, 0, &old, &keys, error) : status;
    status = status == TW_OK ? wanted->change(keys, wanted->argument, error) : status;
    char *text = status == TW_OK ? keys_as_text(keys) : NULL;
    if (status == TW_OK) {
        status = text ? catalog_set_fact(c, FACT_KEYS, version + 1, slice_of(text), error)
                      : fail_memory(error);
    }
    free(text);
    json_decref(keys);
    buffer_free(&old);
    return status;
}

static tw_status keys_change(tw_store *store, change_fn *change, const void *argument,
                             tw_error *error)
{
    if (!store->writable) {
        return fail(error, TW_DENIED, "%s: the store is read-only", store->name);
    }
    if (store->shared) {
        return store_change(store, change_in_catalog, &(shared_change){store, change, argument},
                            error);
    }
    TRY(lock_exclusive(store->locks_fd, LOCK_KEYS, error));
    json_t *keys = NULL;
    tw_status status = access_keys_read(store, &keys, error);
    status = status == TW_OK ? change(keys, argument, error) : status;
    status = status == TW_OK ? keys_write(store, keys, error) : status;
    json_decref(keys);
    lock_release(store->locks_fd, LOCK_KEYS, 1);
    return status;
}

static tw_status append_key(json_t *keys, const void *key, tw_error *error)
{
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

tw_status access_keys_add(tw_store *store, const char *name, json_t *read, json_t *write,
                          json_t **added, tw_error *error)
{
    char id[ID_LETTERS + 1] = "TW";
    char secret[SECRET_LETTERS + 1] = "";
    *added = NULL;
    if (strlen(name) > NAME_MAX_BYTES || !text_is_utf8(slice_of(name))) {
        return fail(error, TW_INVALID, "a key's name has at most %d bytes of UTF-8",
                    NAME_MAX_BYTES);
    }
    if (!random_letters(id + 2, ID_LETTERS - 2) || !random_letters(secret, SECRET_LETTERS)) {
        return fail(error, TW_IO, "OpenSSL gives no random bytes");
    }
    buffer now = {0};
    time_encode(&now, "%Y-%m-%dT%H:%M:%SZ", clock_ns(CLOCK_REALTIME) / NS_PER_S);
    *added = json_pack("{ss ss ss ss% sO sO}", "access_key", id, "secret_key", secret, "name", name,
                       "created", now.data, now.size, "read", read, "write", write);
    buffer_free(&now);
    return *added ? keys_change(store, append_key, *added, error) : fail_memory(error);
}

static tw_status drop_key(json_t *keys, const void *id, tw_error *error)
{
    for (size_t i = 0; i < json_array_size(keys); i++) {
        const json_t *found = json_object_get(json_array_get(keys, i), "access_key");
        if (strcmp(json_string_value(found), id) == 0) {
            json_array_remove(keys, i);
            return TW_OK;
        }
    }
    return fail(error, TW_NOT_FOUND, "%s: no such access key; `tensorwell keys list` shows them",
                (const char *)id);
}

tw_status access_keys_remove(tw_store *store, const char *id, tw_error *error)
{
    return keys_change(store, drop_key, id, error);
}
