/* A source is a table's rows, or a *view* of another source: a part, a selection, a weighting or a
 * join. Threads share it.
 *
 * A *sample* is a position in a source, as its user counts. A *draw* is a position in the same
 * source with its samples sorted by their rows, which is how they are best read. The two differ
 * only after a selection that is out of order. A weighted source draws other rows for each epoch's
 * seed.
 */
#pragma once

#include "feed/scan/joined.h"
#include "feed/scan/places.h"

#define KEY_FIELD "__key__"

/* An operation that is NULL gives its argument back. */
typedef struct view_ops {
    bool is_last;             /* no other view can be made of it */
    bool has_parents_numbers; /* so its samples are numbered as the parent's are */

    /* These two never fall as their argument rises. The second counts draws before a parent's. */
    uint64_t (*to_parent)(const tw_source *s, uint64_t seed, uint64_t draw);
    uint64_t (*from_parent)(const tw_source *s, uint64_t seed, uint64_t parent_draw);

    uint64_t (*sample_of)(const tw_source *s, uint64_t draw);
    uint64_t (*draw_of)(const tw_source *s, uint64_t sample);
    void (*close)(tw_source *s);
} view_ops;

typedef struct source_field {
    tw_source_field shown;
    const field *field;
    const joined_table *joined; /* or NULL for the table's own */
    unsigned number;            /* in that one's schema */
    char type[ARRAY_TEXT_BYTES];
} source_field;

struct tw_source {
    atomic_uint references;
    scan_table *table;
    tw_source *parent; /* NULL for the table's own source */
    const view_ops *ops;
    void *state;

    uint64_t count;
    uint64_t digest;
    bool is_reordered; /* samples and draws differ */
    buffer fields;     /* a source_field each */
    tw_source_view shown;
};

tw_source *source_retain(tw_source *s);

/* Makes a view with the parent's fields. `close` gets the state, even after a failure. `digest`
 * tells it from the parent's other views. */
tw_status source_derive(tw_source *parent, const view_ops *ops, void *state, uint64_t count,
                        uint64_t digest, tw_source **derived, tw_error *error);
tw_status source_add_fields(tw_source *s, const schema *added, const joined_table *joined,
                            tw_error *error);

/* NULL if there is none. */
const source_field *source_find_field(const tw_source *s, slice name);

uint64_t source_draw(const tw_source *s, uint64_t sample);
uint64_t source_row(const tw_source *s, uint64_t seed, uint64_t draw);

/* What a batch's index holds: the sample, or that of the source which was weighted. */
uint64_t source_sample(const tw_source *s, uint64_t seed, uint64_t draw);

/* A *block* is a row group, or an addressable file. This gives the draw at which one starts, and
 * past the last the count. A view may leave a block empty. */
uint64_t source_block_start(const tw_source *s, uint64_t seed, uint64_t block);

static inline uint64_t source_blocks(const tw_source *s)
{
    return s->table->has_cells ? s->table->file_count : s->table->group_count;
}

/* The rest take a sample, and a weighted source's draws for the seed 0. */
tw_status source_find_row(const tw_source *s, uint64_t sample, uint64_t *row, tw_error *error);

/* Where a field of the table's schema lies. A sample that lacks it is an error. */
tw_status source_find_cell(const tw_source *s, uint64_t sample, unsigned field_number,
                           uint32_t *object, cell *found, tw_error *error);

/* As table_blame. */
tw_status source_blame_sample(const tw_source *s, uint64_t sample, tw_status status,
                              tw_error *error);
