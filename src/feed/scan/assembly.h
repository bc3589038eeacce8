/* Puts the indexes of a dataset's files together, in their order, as a manifest. */
#pragma once

#include "feed/scan/contents.h"
#include "feed/scan/listing.h"
#include "source/manifest.h"

/* Start it with the first field, and the writer's file. */
typedef struct assembly {
    const scan_listing *listing;
    manifest_writer writer;

    schema schema;
    buffer troubles; /* for each field */
    buffer layouts;
    buffer layout; /* the latest file's */
    buffer files;
    buffer group_starts;
    buffer groups;
    buffer warning;
    uint64_t warned_files;
    uint64_t rows;
    bool has_cells;
    bool is_mixed; /* some files have cells, and others row groups */
} assembly;

tw_status assembly_add(assembly *a, uint32_t object, const file_index *x, tw_error *error);

/* Completes the manifest if the status so far is TW_OK, and frees the assembly in any case. */
tw_status assembly_finish(assembly *a, uint64_t request, tw_status status, tw_error *error);
