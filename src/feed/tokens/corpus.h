/* A source as documents of tokens or of text: which of its fields are read, how long the documents
 * are, and which of them are read together. Once it is open, threads may share it.
 *
 * Documents are numbered as the source's samples are. Only a selection of row groups that is out of
 * order, and is shuffled anyway, is numbered as its files have it. */
#pragma once

#include "feed/order/passes.h"
#include "feed/scan/source.h"

/* The fields that tw_prepare writes. The first one's origin is JSON, and says how it was made. */
#define IDS_FIELD "input_ids"
#define MASK_FIELD "loss_mask"

/* A document's values. The extra ones are numbers that a padded row passes on, such as a class. */
enum {
    VALUE_MAIN,
    VALUE_MASK,
    VALUE_EXTRA,
    VALUES_MAX = VALUE_EXTRA + TW_FIELDS_MAX,
};

typedef struct file_place {
    uint64_t offset;
    uint32_t object;
} file_place;

/* Starts as zeros, which may be closed too. */
typedef struct corpus {
    tw_source *source;
    const tw_tokens_options *options;
    uint64_t count;
    uint64_t mean_bytes; /* of what is read of a document */
    uint64_t digest;     /* of the source and the fields */

    const tw_source_field *fields[VALUES_MAX]; /* the mask's may be NULL */
    unsigned values;
    bool is_text;
    bool mask_is_labels; /* so -100 marks what is not learned, and not 0 */
    bool skips_corrupt;
    bool has_row_groups;
    bool is_sorted_apart; /* its numbers are not the samples' */
    unsigned cell;        /* the main field's place in the table's schema */
    bool has_cells;       /* that field lies in place */
    bool is_remote;
    unsigned kind;      /* of given tokens, as in gpu/expand.h */
    unsigned mask_kind; /* the same of their mask */

    /* Of tokens that tw_prepare has made; else 0 and -1. */
    uint64_t vocabulary;
    int64_t pad_token;
    uint32_t tokenizer; /* a digest, of these and of text */

    /* After corpus_measure: the token at which each document starts, and the end. */
    uint64_t *token_starts;

    /* Then also, with `has_cells`, the runs of documents that lie back to back in one file: the
     * first of each as a uint64_t, and where it lies as a file_place. */
    buffer run_starts;
    buffer run_places;

    /* After corpus_cut: as `passes` takes them, a uint64_t each. */
    buffer block_starts;
    buffer chain_starts;

    _Atomic uint64_t skipped;
} corpus;

/* `extras` is NULL, or names fields to pass on, and ends with NULL. */
tw_status corpus_open(corpus *c, tw_source *source, const tw_tokens_options *options,
                      const char *const *extras, bool shuffles, tw_error *error);
void corpus_close(corpus *c);

/* Fails unless the two can be in one batch. */
tw_status corpus_check_alike(const corpus *c, const corpus *other, tw_error *error);

static inline uint64_t corpus_sample(const corpus *c, uint64_t document)
{
    return c->is_sorted_apart ? source_sample(c->source, 0, document) : document;
}

/* After a failure, puts the document's file and row before the message. Returns `status`. */
static inline tw_status corpus_blame(const corpus *c, uint64_t document, tw_status status,
                                     tw_error *error)
{
    return status == TW_OK || status == TW_CANCELLED
               ? status
               : source_blame_sample(c->source, corpus_sample(c, document), status, error);
}

static inline const dataset *corpus_dataset(const corpus *c)
{
    return c->source->table->dataset;
}

/* Whether its tokens can go from their files to a batch as they are. */
static inline bool corpus_is_in_place(const corpus *c)
{
    return c->has_cells && !c->is_text && !c->fields[VALUE_MASK] && c->values == VALUE_EXTRA;
}

/* Where a document lies in place, and its tokens. */
tw_status corpus_locate(const corpus *c, uint32_t document, file_place *place, uint64_t *length,
                        tw_error *error);

/* Of a value that is a number, or an array of one shape. */
uint64_t corpus_number_bytes(const corpus *c, unsigned value);

/* The names of the fields that are read, and then NULL. */
void corpus_field_names(const corpus *c, const char *names[VALUES_MAX + 1]);

/* Where the source's row groups or files start, and the end: a uint64_t each. None is empty. */
void corpus_list_groups(const corpus *c, buffer *starts);

/* Cuts it into blocks of about so many tokens if it is measured, and else of a few MiB. Row groups
 * with fewer than `least_tokens` are joined. */
tw_status corpus_cut(corpus *c, uint64_t block_tokens, uint64_t least_tokens, tw_error *error);

static inline uint32_t corpus_blocks(const corpus *c)
{
    return (uint32_t)BUFFER_COUNT(c->block_starts, uint64_t) - 1;
}

static inline uint64_t corpus_block_start(const corpus *c, uint64_t block)
{
    return BUFFER_ITEMS(c->block_starts, uint64_t)[block];
}

static inline uint64_t corpus_length(const corpus *c, uint64_t document)
{
    return c->token_starts[document + 1] - c->token_starts[document];
}

/* A reader of its fields, which the calling thread's interrupter stops. */
tw_status corpus_open_reader(const corpus *c, uint64_t cache_bytes, tw_reader **reader,
                             tw_error *error);
