/* A safetensors file is the length of a JSON header, in 8 bytes; the header; and the tensors'
 * bytes, with no gap between two. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "tensors/names.h"
#include "tensors/types.h"

#include <jansson.h>

#define HEADER_LENGTH_BYTES 8
#define HEADER_MAX_BYTES 100000000 /* as in the safetensors library */
#define METADATA_KEY "__metadata__"

/* In the metadata: a JSON object from the names that are not in the file to those that they are
 * tied to. Another meaning would need another key. */
#define TIES_KEY "tensorwell.ties"

/* From the file's first bytes: where its header ends. */
tw_status header_measure(slice start, uint64_t file_bytes, uint64_t *end, tw_error *error);

typedef struct header_entry {
    size_t name_at;  /* in the header's `text`; the type's code follows the name */
    size_t shape_at; /* in its `lengths`, which count the type's elements */
    uint32_t rank;
    const tensor_type *type; /* NULL if no framework has it */
    uint64_t first;          /* from the header's end */
    uint64_t end;
    const char *opened_as; /* the first name under which tw_tensors_open has taken it */
} header_entry;

/* Starts as zeros. */
typedef struct file_header {
    buffer entries; /* in the header's order */
    buffer text;
    buffer lengths;
    name_table numbers; /* of the entries */
    json_t *metadata;   /* or NULL; without the ties */
    json_t *ties;       /* or NULL */
} file_header;

static inline const char *header_name(const file_header *h, const header_entry *e)
{
    return h->text.data + e->name_at;
}

/* `start` reaches to that end. Checks that the tensors cover the rest of the file exactly. */
tw_status header_parse(slice start, uint64_t file_bytes, file_header *h, tw_error *error);
void header_free(file_header *h);

/* The two ways in which header_parse takes the text in. The first may decline. */
bool header_scan(slice text, file_header *h);
tw_status header_load(slice text, file_header *h, tw_error *error);

static inline void header_add_entry(file_header *h, slice name, slice code, const int64_t *shape,
                                    uint32_t rank, const int64_t offsets[2])
{
    header_entry e = {
        h->text.size,        BUFFER_COUNT(h->lengths, int64_t), rank, NULL, (uint64_t)offsets[0],
        (uint64_t)offsets[1]};
    buffer_append(&h->entries, &e, sizeof e);
    buffer_append(&h->lengths, shape, rank * sizeof *shape);
    buffer_add(&h->text, name);
    buffer_add_byte(&h->text, '\0');
    buffer_add(&h->text, code);
    buffer_add_byte(&h->text, '\0');
}

/* Parses JSON that must be an object. `what` is for the message. */
tw_status parse_json_object(slice text, const char *what, json_t **parsed, tw_error *error);

/* The order of the tensors' bytes in a file, for the caller to free; NULL if memory runs out. As
 * there can be no padding, those with the roundest sizes go first. So each is aligned for its type,
 * and all the large ones of a model for direct I/O. */
size_t *header_order(const tw_tensor *tensors, size_t count);

/* Refuses what a header cannot hold. */
tw_status header_check(const tw_tensor *tensors, size_t count, tw_error *error);

/* Appends the length and the header, padded for direct I/O. `homes` is NULL, or gives for each
 * tensor the number of the one that holds its bytes. */
tw_status header_write(const tw_tensor *tensors, const size_t *order, const size_t *homes,
                       size_t count, const char *const *metadata, buffer *out, tw_error *error);
