/* One source's supply of rows for one rank, and the table of the ways to pack them.
 *
 * Where the documents' lengths are known, or each row is one document, a pass is a sequence of rows
 * that every rank can compute. The ranks share those rows, so one count says where a rank stands.
 * Text that is packed as it is tokenised is a *stream*. There the ranks share documents, and each
 * rank keeps a cursor.
 *
 * Rows are planned by one thread at a time. Planning only names parts of documents, and the threads
 * that assemble a batch fetch them. */
#pragma once

#include "feed/order/share.h"
#include "feed/tokens/window_cache.h"

/* Some documents of a stream that have been delivered in part: one that is being concatenated, or a
 * group that is packed by best fit. They were `rank`'s in the supply's share number `share`. */
typedef struct begun_work {
    uint64_t share;
    uint64_t rank;
    uint64_t position;
    uint64_t count;  /* 0 for none */
    uint64_t next;   /* token of the document, or row of the group */
    uint64_t stride; /* to the row after that; other ranks have those between */
} begun_work;

typedef struct supply_cursor {
    uint64_t taken;         /* of this rank's positions in the latest share */
    size_t inherited_taken; /* of a stream's inherited work */
    begun_work begun;
} supply_cursor;

/* What a saved state says about one source. */
typedef struct supply_start {
    pass_shape shape;
    buffer shares;    /* one for each world size so far */
    buffer inherited; /* begun_work, which comes before any new document */
} supply_start;

static inline const share *start_share(const supply_start *start)
{
    return &BUFFER_ITEMS(start->shares, share)[BUFFER_COUNT(start->shares, share) - 1];
}

typedef struct supply supply;

typedef struct packing_ops {
    bool is_stream;
    bool needs_lengths;
    bool leaves_room; /* so what a row holds must be measured or estimated */

    /* Cuts the corpus, and sets `items`, `row_tokens` if it knows them, and perhaps other starts of
     * the blocks in `passes`. `close` follows if it has set `state`. */
    tw_status (*open)(supply *s, tw_error *error);
    void (*close)(supply *s);

    /* These three may be NULL. */
    int64_t (*cpu_ns)(const supply *s); /* of its own threads */
    void (*start)(supply *s);
    void (*stop)(supply *s);

    /* Appends the parts of the next row. Unless it is a stream, that is the row at `place`. */
    tw_status (*plan_row)(supply *s, uint64_t place, buffer *parts, tw_error *error);
} packing_ops;

extern const packing_ops padded_rows, concatenated_rows, fitted_rows_in_order;
extern const packing_ops concatenated_stream, fitted_stream;

struct supply {
    /* Set at open. */
    const packing_ops *ops;
    const char *name;
    corpus corpus;
    uint32_t length;
    unsigned threads; /* that may tokenise */
    atomic_bool *cancelled;
    window_cache *cache; /* NULL if documents are read one by one */
    bool in_windows;     /* else the shuffle is exact */
    uint64_t items;      /* in a pass: rows, or a stream's documents */
    double row_tokens;   /* the mean, without padding */
    void *state;

    /* Set for an epoch. The thread that plans owns `passes` and `cursor`. */
    const supply_start *start;
    uint32_t rank;
    bool repeats;
    passes passes;
    uint64_t prefetched_end; /* the place at which the latest prefetched window starts */
    supply_cursor cursor;
    bool has_ended; /* a stream, whose latest plan_row found no row */
};

static inline const share *supply_share(const supply *s)
{
    return start_share(s->start);
}

/* Gives the item at a place of `passes`, and has the cache hold its window. */
tw_status supply_item_at(supply *s, uint64_t place, uint32_t *item, tw_error *error);

/* Has the cache load the next window, once a rank that goes on to it is past the middle of this
 * one. `first` and `end` are this one's places in the share, and `next` is that one's in `passes`.
 */
tw_status supply_look_ahead(supply *s, uint64_t position, uint64_t first, uint64_t end,
                            uint64_t next, tw_error *error);

/* The same where the share's places are those of `passes`. */
tw_status supply_look_past(supply *s, uint64_t position, uint64_t place, tw_error *error);

/* Appends a part, with its block if the cache holds that. False if a cache does not. */
bool supply_add_part(const supply *s, document_part doc, buffer *parts);

/* Gives the parts holders with their tokens. Each thread has a reader of its own, at first NULL. */
tw_status supply_fetch(supply *s, document_part *parts, size_t count, tw_reader **reader,
                       tw_error *error);
