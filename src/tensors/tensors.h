/* The handle behind tw_tensors_open. All its files come from one listing, so a store gives one
 * version of the whole model. */
#pragma once

#include "tensors/header.h"
#include "transfer/host_reader.h"
#include "transfer/read.h"

typedef struct shard {
    uint64_t object; /* in the dataset */
    char *name;      /* in its folder */
    buffer start;    /* its first bytes, while the header is read */
    uint64_t data_offset;
    json_t *header;
} shard;

typedef struct stored_tensor {
    tw_tensor tensor;
    const shard *shard;
    uint64_t offset; /* in that file */
    uint64_t element_bytes;
} stored_tensor;

/* Which tensors are wanted. Start it with `names`, as in tw_tensors_options. */
typedef struct selection {
    const char *const *names;
    json_t *matched; /* for each of them, whether a tensor has */
    buffer patterns; /* those with wildcards */
} selection;

tw_status selection_open(selection *s, tw_error *error);
bool selection_takes(selection *s, const char *name);
tw_status selection_check(const selection *s, tw_error *error);
void selection_close(selection *s);

struct tw_tensors {
    tw_object *objects;
    buffer shards;
    buffer tensors;
    json_t *numbers; /* each tensor's place, by its name */
    json_t *metadata;

    /* While it opens. */
    host_reader host_reader;
    selection selection;
    json_t *index;
    json_t *weight_map; /* in `index`, if there is one */
};

/* With `files`, a list that ends with NULL, it opens just those of the folder, and needs no index.
 */
tw_status tensors_open(tw_transfer *transfer, const char *address, const char *const *names,
                       const char *const *files, tw_tensors **opened, tw_error *error);

/* shards.c. Lists the address, and finds the files that hold the selected tensors. */
tw_status shards_find(tw_tensors *t, tw_transfer *transfer, const char *address,
                      const char *const *files, tw_error *error);

/* Makes `to` the first `size` bytes of an object, once the host_reader has run. */
tw_status tensors_queue_start(tw_tensors *t, uint64_t number, uint64_t size, buffer *to,
                              tw_error *error);
