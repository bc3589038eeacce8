/* A safetensors file is the length of a JSON header, in 8 bytes; the header; and the tensors'
 * bytes, with no gap between two. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "tensors/types.h"

#include <jansson.h>

#define HEADER_LENGTH_BYTES 8
#define HEADER_MAX_BYTES 100000000 /* as in the safetensors library */
#define METADATA_KEY "__metadata__"

/* From the file's first bytes: where its header ends. */
tw_status header_measure(slice start, uint64_t file_bytes, uint64_t *end, tw_error *error);

/* `start` reaches to that end. Checks that the tensors cover the rest of the file exactly. */
tw_status header_parse(slice start, uint64_t file_bytes, json_t **header, tw_error *error);

typedef struct header_entry {
    const char *code;
    const tensor_type *type; /* NULL if no framework has it */
    uint32_t rank;
    int64_t shape[TW_TENSOR_RANK_MAX]; /* in the type's elements */
    uint64_t first;                    /* from the header's end */
    uint64_t end;
} header_entry;

tw_status header_get_entry(const char *name, const json_t *value, header_entry *e, tw_error *error);

/* Parses JSON that must be an object. `what` is for the message. */
tw_status parse_json_object(slice text, const char *what, json_t **parsed, tw_error *error);

/* The order of the tensors' bytes in a file, for the caller to free; NULL if memory runs out. As
 * there can be no padding, those with the roundest sizes go first. So each is aligned for its type,
 * and all the large ones of a model for direct I/O. */
size_t *header_order(const tw_tensor *tensors, size_t count);

/* Appends the length and the header, padded for direct I/O. */
tw_status header_write(const tw_tensor *tensors, const size_t *order, size_t count,
                       const char *const *metadata, buffer *out, tw_error *error);
