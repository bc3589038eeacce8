/* The access keys as a running server holds them. */
#include "server/auth/keys.h"

#include <stdlib.h>

static int key_compare(const void *a, const void *b)
{
    return slice_compare(((const access_key *)a)->id, ((const access_key *)b)->id);
}

static void add_grants(access_key *key, right allowed, const json_t *addresses)
{
    for (size_t i = 0; i < json_array_size(addresses); i++) {
        grant g = {.right = allowed};
        if (grant_parse(json_string_value(json_array_get(addresses, i)), &g.place, NULL) == TW_OK) {
            buffer_append(&key->grants, &g, sizeof g);
        }
    }
}

static void add_key(keyring *ring, const json_t *from)
{
    access_key *key = BUFFER_PUSH(&ring->keys, access_key);
    if (key) {
        *key = (access_key){slice_of(json_string_value(json_object_get(from, "access_key"))),
                            slice_of(json_string_value(json_object_get(from, "secret_key"))),
                            .scope = ""};
        key->expires = json_string_value(json_object_get(from, "expires"));
        if (key->expires) {
            time_decode(slice_of(key->expires), KEY_TIME_FORMAT, &key->expires_s);
        }
        add_grants(key, RIGHT_READ, json_object_get(from, "read"));
        add_grants(key, RIGHT_WRITE, json_object_get(from, "write"));
    }
}

tw_status keyring_open(const tw_store *store, const char *id, const char *secret, keyring **opened,
                       tw_error *error)
{
    keyring *ring = *opened = calloc(1, sizeof *ring);
    if (!ring) {
        return fail_memory(error);
    }
    /* The stamp first: a change after it is then seen next time. */
    ring->holders = 1;
    ring->stamp = store->backend->keys_stamp(store);
    tw_status status = access_keys_read(store, &ring->document, error);
    ring->document = ring->document ? ring->document : json_array();
    if (id) {
        /* It takes the place of a stored key of the same id. */
        access_keys_drop(ring->document, id);
        json_array_append_new(ring->document,
                              json_pack("{ss ss s[s] s[s]}", "access_key", id, "secret_key", secret,
                                        "read", "tw://", "write", "tw://"));
    }
    for (size_t i = 0; i < json_array_size(ring->document); i++) {
        add_key(ring, json_array_get(ring->document, i));
    }
    if (ring->keys.size > 0) {
        qsort(ring->keys.data, BUFFER_COUNT(ring->keys, access_key), sizeof(access_key),
              key_compare);
    }
    return ring->keys.failed ? fail_memory(error) : status;
}

bool keyring_is_current(const keyring *ring, const tw_store *store)
{
    return ring->stamp == store->backend->keys_stamp(store);
}

access_key *keyring_find(const keyring *ring, slice id)
{
    size_t count = BUFFER_COUNT(ring->keys, access_key);
    /* The comparison looks only at an access_key's first field. */
    return count ? bsearch(&id, ring->keys.data, count, sizeof(access_key), key_compare) : NULL;
}

void keyring_release(keyring *ring)
{
    if (!ring || --ring->holders > 0) {
        return;
    }
    for (size_t i = 0; i < BUFFER_COUNT(ring->keys, access_key); i++) {
        access_key *key = &BUFFER_ITEMS(ring->keys, access_key)[i];
        signer_close(&key->signer);
        buffer_free(&key->grants);
    }
    buffer_free(&ring->keys);
    json_decref(ring->document);
    free(ring);
}

/* A right in a bucket holds in its snapshots too. */
static bool is_in_bucket(const grant *g, slice bucket)
{
    return g->place.bucket.size == 0 || slice_equal(g->place.bucket, bucket) ||
           slice_equal(g->place.bucket, bucket_without_snapshot(bucket));
}

bool key_allows(const access_key *key, right wanted, url name, bool as_prefix)
{
    for (size_t i = 0; key && i < BUFFER_COUNT(key->grants, grant); i++) {
        const grant *g = &BUFFER_ITEMS(key->grants, grant)[i];
        char folder[KEY_MAX_BYTES + 1];
        if (g->right == wanted && is_in_bucket(g, name.bucket) &&
            (slice_starts_with(name.key, key_as_folder(g->place.key, folder)) ||
             (!as_prefix && slice_equal(name.key, g->place.key)))) {
            return true;
        }
    }
    return false;
}

bool key_knows(const access_key *key, slice bucket)
{
    for (size_t i = 0; key && i < BUFFER_COUNT(key->grants, grant); i++) {
        if (is_in_bucket(&BUFFER_ITEMS(key->grants, grant)[i], bucket)) {
            return true;
        }
    }
    return false;
}
