/* Access keys, and what each may do. They are kept in the store's folder; see
 * docs/internals/formats.md. */
#pragma once

#include "s3/protocol/sigv4.h"
#include "store/store.h"

#include <jansson.h>

#define SCOPE_MAX_BYTES 96
#define KEY_TIME_FORMAT "%Y-%m-%dT%H:%M:%SZ"

typedef enum right {
    RIGHT_READ,  /* and list */
    RIGHT_WRITE, /* and delete */
} right;

/* ---- The file ---- */

/* Gives the array of keys, which is empty if there is no file. */
tw_status access_keys_read(const tw_store *store, json_t **keys, tw_error *error);

typedef struct new_key {
    const char *name;
    json_t *read; /* arrays of addresses, where "tw://" means every bucket */
    json_t *write;
    const char *id; /* with `secret`, of a key that clients have already; or NULL */
    const char *secret;
    int64_t expires_s; /* or 0 for never */
} new_key;

/* The caller frees the new key, which is durable. */
tw_status access_keys_add(tw_store *store, const new_key *wanted, json_t **added, tw_error *error);

/* Takes a key out of an array of them. False if it is not there. */
bool access_keys_drop(json_t *keys, const char *id);

/* Whether a client could sign with these. */
bool access_key_is_usable(const char *id, const char *secret);

tw_status access_keys_remove(tw_store *store, const char *id, tw_error *error);

/* An empty bucket means every bucket. The key is an object, or a folder with all in it. */
tw_status grant_parse(const char *address, url *place, tw_error *error);

/* ---- In use ---- */

typedef struct grant {
    right right;
    url place;
} grant;

typedef struct access_key {
    slice id;
    slice secret;
    buffer grants;
    const char *expires; /* as text and as a number; NULL for never */
    int64_t expires_s;

    /* Only for the keyring's thread. */
    signer signer;
    char scope[SCOPE_MAX_BYTES]; /* the signer's */
} access_key;

/* The keys at one moment. One thread holds and releases it; any may read the grants. */
typedef struct keyring {
    unsigned holders;
    uint64_t stamp; /* of the file */
    json_t *document;
    buffer keys; /* by id */
} keyring;

/* The store's keys, and unless `id` is NULL one more that may do everything. If the file cannot be
 * read that is an error, but there is still a keyring, without its keys. */
tw_status keyring_open(const tw_store *store, const char *id, const char *secret, keyring **opened,
                       tw_error *error);

bool keyring_is_current(const keyring *ring, const tw_store *store);
access_key *keyring_find(const keyring *ring, slice id);
void keyring_release(keyring *ring);

/* `key` may be NULL, for nobody. With `as_prefix` it asks about all keys that start so. */
bool key_allows(const access_key *key, right wanted, url name, bool as_prefix);

/* Whether it may do anything at all in the bucket. */
bool key_knows(const access_key *key, slice bucket);
