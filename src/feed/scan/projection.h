/* The fields that a reader or a loader has chosen from a source, and where each one's values are.
 */
#pragma once

#include "feed/scan/source.h"

#define ALTERNATIVES_MAX 16

typedef enum value_home {
    IN_FILE,     /* at a cell */
    IN_MANIFEST, /* in the cell itself */
    IN_CHUNK,
    IN_JOIN,
    IN_KEY,
} value_home;

typedef struct pick {
    value_home home;
    const joined_table *joined;

    /* The fields of the table whose first cell counts, as for "jpg;png". Else one column. */
    unsigned numbers[ALTERNATIVES_MAX];
    unsigned number_count;
} pick;

/* Start it with a source, which it releases. */
typedef struct projection {
    tw_source *source;
    schema schema;  /* of the chosen fields */
    buffer picks;   /* for each */
    buffer decoded; /* the table's fields that are a chunk's columns: a `field` each */
} projection;

/* Adds a field as the last. An error lists those that there are. */
tw_status projection_add(projection *p, const char *name, tw_error *error);

/* Adds those of the list that it lacks. The list ends with NULL, and NULL is all the source's. */
tw_status projection_add_all(projection *p, const char *const *names, tw_error *error);
void projection_close(projection *p);

static inline const pick *projection_pick(const projection *p, unsigned number)
{
    return &BUFFER_ITEMS(p->picks, pick)[number];
}

/* A row of the table, ready to be read. */
typedef struct row_place {
    uint64_t row;
    const file_entry *file; /* of one with cells */
    const rows *decoded;    /* or the chunk that has it, */
    uint32_t at;            /* and where */
} row_place;

/* NULL if the row lacks it. */
static inline const cell *pick_cell(const scan_table *t, const pick *k, const row_place *place)
{
    const cell *c = NULL;
    for (unsigned i = 0; !c && i < k->number_count; i++) {
        c = table_cell(t, place->file, place->row, k->numbers[i]);
    }
    if (c && k->home == IN_FILE &&
        !cell_fits(*c, dataset_sample_bytes(t->dataset, place->file->object))) {
        return NULL;
    }
    return c;
}

/* A value that is not IN_FILE. Its `data` is NULL for a null. A key is put in `key`. */
static inline tw_status pick_value(scan_table *t, const pick *k, const row_place *place,
                                   char key[TW_KEY_BYTES], slice *value, tw_error *error)
{
    if (k->home == IN_CHUNK) {
        *value = rows_value(place->decoded, k->numbers[0], place->at);
    } else if (k->home == IN_MANIFEST) {
        *value = (slice){(const char *)pick_cell(t, k, place), sizeof(int64_t)};
    } else if (k->home == IN_JOIN) {
        uint32_t match = k->joined->matches
                             ? k->joined->matches[place->row]
                             : (uint32_t)(table_file(t, place->row, place->file) - t->files) + 1;
        *value = match ? rows_value(k->joined->values, k->numbers[0], match - 1) : (slice){0};
    } else {
        TRY(table_key(t, place->row, key, error));
        *value = slice_of(key);
    }
    return TW_OK;
}
