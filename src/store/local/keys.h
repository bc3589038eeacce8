/* The file of access keys. It is replaced whole, so a server never reads half of it. */
#pragma once

#include "store/store.h"

#define KEYS_NAME "keys.json"

tw_status local_read_keys(const tw_store *store, buffer *text, bool *found, tw_error *error);
tw_status local_edit_keys(tw_store *store, keys_edit_fn *edit, void *context, tw_error *error);
uint64_t local_keys_stamp(const tw_store *store);
