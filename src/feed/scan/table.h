/* A table is all the rows of a scanned dataset: its listing, and its manifest. Threads share it.
 * Rows are numbered from 0, and places.h finds them. */
#pragma once

#include "feed/formats/saved_manifest.h"
#include "feed/scan/contents.h"
#include "feed/scan/listing.h"

typedef struct field_doubts {
    slice conflict; /* how files disagree on its type */
    slice lacking;  /* a file that does not have it */
} field_doubts;

typedef struct scan_table {
    char *address;
    tw_source_options options; /* with texts of its own, and no callbacks */
    scan_listing listing;
    dataset *dataset;
    const reader_ops *format;

    manifest manifest;
    schema schema;
    buffer doubts; /* a field_doubts for each field */
    buffer warning;
    uint64_t rows;
    bool has_cells; /* else it has row groups */
    const file_entry *files;
    uint64_t file_count;
    const uint64_t *group_starts; /* and the end */
    uint64_t group_count;
    buffer layouts; /* for each, an int32_t: its count of cells, then each field's cell or -1 */

    /* Under `mutex`. */
    pthread_mutex_t mutex;
    unsigned fork_generation;
    saved_manifest saved;
    bool has_asked_for_cache;
} scan_table;

/* Zeros may be closed too. It must not move. */
tw_status scan_table_open(scan_table *t, const char *address, const tw_source_options *options,
                          tw_error *error);
void scan_table_close(scan_table *t);

/* Comes before any reading, which may be in the child of a fork. */
tw_status table_enter(scan_table *t, tw_error *error);

/* As dataset_use_cache. The first cache stays. */
tw_status table_use_cache(scan_table *t, const char *folder, uint64_t limit_bytes, tw_error *error);

/* Makes the listed pages readable, and frees the list. */
tw_status table_fetch(scan_table *t, buffer *missing, tw_error *error);

/* Makes a part of the manifest's body readable. */
tw_status table_need(scan_table *t, uint64_t offset, uint64_t size, tw_error *error);
