/* Access keys, and what each may do. They are kept in the store's folder; see
 * docs/internals/formats.md. */
#pragma once

#include "s3/protocol/sigv4.h"
#include "store/store.h"

#include <jansson.h>

#define SCOPE_MAX_BYTES 96

typedef enum right {
    RIGHT_READ,  /* and list */
    RIGHT_WRITE, /* and delete */
} right;

/* ---- The file ---- */

/* Gives the array of keys, which is empty if there is no file. */
tw_status access_keys_read(const tw_store *store, json_t **keys, tw_error *error);

/* `read` and `write` are arrays of addresses, where "tw://" means every bucket. The caller frees
 * the new key, which is durable. */
tw_status access_keys_add(tw_store *store, const char *name, json_t *read, json_t *write,
                          json_t **added, tw_error *error);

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
