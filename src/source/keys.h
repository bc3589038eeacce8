/* A dataset's keys, by index, in little memory whatever their length.
 *
 * Keys are front-coded in groups. Past a given size the groups go to an unnamed temporary file,
 * since a training loop seldom asks for keys. Or they all lie in a manifest. */
#pragma once

#include "source/paged.h"

typedef struct keys keys;

/* It keeps about `memory_bytes` in memory. NULL if memory runs out. */
keys *keys_new(uint64_t memory_bytes);

/* No other list of keys in this process has had it. */
uint64_t keys_serial(const keys *k);

/* Batches keep the keys after their loader has gone. */
keys *keys_retain(keys *k);
void keys_release(keys *k);

/* The key has fewer than TW_KEY_BYTES bytes. */
tw_status keys_add(keys *k, slice key, tw_error *error);

/* Any thread may call this once the keys are all added. */
tw_status keys_get(const keys *k, uint64_t index, char key[TW_KEY_BYTES], tw_error *error);

/* Writes keys that have been added to a manifest's body, and their place to its root. */
tw_status keys_write(const keys *k, manifest_writer *w, buffer *root, tw_error *error);

/* Gives an empty list those keys, none of which is shorter than `least_size`. */
void keys_take_paged(keys *k, paged *pages, cursor *root, size_t least_size);
