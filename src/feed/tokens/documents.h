/* Some documents of a corpus in host memory, as they were read or after tokenising. */
#pragma once

#include "feed/tokens/corpus.h"

#include <stdatomic.h>

/* It is filled once, and then shared. */
typedef struct documents {
    atomic_uint references;
    unsigned values;   /* of each document */
    bool is_tokenized; /* so ids are uint32 and a mask is uint8, whatever the corpus has */
    buffer data;
    buffer places;

    /* For a block of a window cache, under that cache's mutex. */
    atomic_bool is_loaded;
    tw_error *failure;
} documents;

#define PART_WHOLE UINT32_MAX

/* A run of one document's tokens. */
typedef struct document_part {
    documents *holder; /* with a reference; NULL until the document is read */
    uint32_t slot;     /* in `holder` */
    uint32_t document;
    uint64_t first;
    uint32_t count; /* or PART_WHOLE, where the length is not known yet */
} document_part;

/* It has one reference. NULL if memory runs out. */
documents *documents_new(const corpus *c);
void documents_release(documents *d);

static inline documents *documents_retain(documents *d)
{
    if (d) {
        d->references++;
    }
    return d;
}

/* Appends a document. `read` has a value for each of the corpus's fields that is not NULL. */
tw_status documents_add(documents *d, const corpus *c, uint64_t number, const tw_value *read,
                        tw_error *error);

/* Appends documents, read in the order given. */
tw_status documents_read(documents *d, corpus *c, tw_reader *reader, const uint64_t *numbers,
                         size_t count, tw_error *error);

/* `data` is NULL for a mask that is not there, and for all values of a skipped document. */
tw_value documents_value(const documents *d, uint32_t slot, unsigned value);

/* Of the ids, as in gpu/expand.h. */
unsigned documents_kind(const documents *d, const corpus *c);

/* The tokens in a part's whole document, which must be held and tokenised. */
uint64_t part_document_length(const document_part *doc, const corpus *c);

/* Writes 1 for each of the part's tokens that is learned, and 0 for the others. */
tw_status part_read_mask(const document_part *doc, const corpus *c, uint8_t *learned,
                         tw_error *error);

/* The error for a document's token whose id lies outside the vocabulary. */
tw_status fail_token_id(uint64_t token, int64_t id, uint64_t vocabulary, tw_error *error);

/* Reads the documents of the parts that have no holder. */
tw_status parts_read(document_part *parts, size_t count, corpus *c, tw_reader **reader,
                     tw_error *error);

/* Gives the parts that hold text a holder with its tokens. */
tw_status parts_tokenize(document_part *parts, size_t count, corpus *c, tw_error *error);

/* Releases the parts in a buffer, and clears it. */
void parts_clear(buffer *parts);
