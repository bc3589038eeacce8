/* The handle behind tw_tensors_open. All its files come from one listing, so a store gives one
 * version of the whole model. */
#pragma once

#include "tensors/header.h"
#include "tensors/selection.h"
#include "transfer/host_reader.h"
#include "transfer/read.h"

typedef struct shard {
    uint64_t object; /* in the dataset */
    char *name;      /* in its folder */
    buffer start;    /* its first bytes, while the header is read */
    uint64_t data_offset;
    file_header header;
} shard;

typedef struct stored_tensor {
    tw_tensor tensor;
    const shard *shard;
    uint64_t offset; /* in that file */
    uint64_t element_bytes;
    const char *tied_to; /* as for tw_tensors_tied_to */
} stored_tensor;

struct tw_tensors {
    tw_object *objects;
    buffer shards;
    buffer tensors;
    name_table numbers; /* each tensor's place, by its name */
    json_t *metadata;

    /* While it opens. */
    host_reader host_reader;
    tensor_selection selection;
    json_t *index;
    json_t *weight_map; /* in `index`, if there is one */
};
