/* The table of the formats that a scan looks inside.
 *
 * A format sees one file at a time, and many threads call it at once, each with a file of its own.
 * It indexes a file once, for the manifest. If it finds cells, it has no more to do. If it finds
 * row groups, it also reads them. index.h describes both.
 *
 * Errors name no file, as the caller adds its address. A file that is not what the format expects
 * is TW_CORRUPT, which the user may ask to skip. The caller has refused empty files and Git LFS
 * pointers already.
 *
 * A new format is a file in this folder, and a line in kinds.c. */
#pragma once

#include "feed/readers/file.h"
#include "feed/readers/index.h"
#include "feed/readers/rows.h"

/* An open row group holds about this much, unless its format measures it. */
#define GROUP_USUAL_BYTES (4 * MIB)

typedef enum file_role {
    ROLE_NONE, /* not this format's; it is left out, with a warning if it looks like data */
    ROLE_DATA, /* it is indexed */
    ROLE_SIDE, /* it belongs with the data and has no rows, as an .idx or a _stats.json */
} file_role;

typedef struct reader_ops reader_ops;

typedef struct index_request {
    const reader_ops *format;
    tw_file *file;
    const tw_source_options *options;
    int64_t label; /* the place of the file's first folder among `classes`, or -1 */
    slice classes; /* the data files' first folders, each terminated */

    /* Some file of the dataset cannot be read in place. A format that can should give row groups
     * for this one too, though it could give cells. */
    bool wants_groups;
} index_request;

typedef struct group_request {
    const reader_ops *format;
    tw_file *file;
    tw_row_group group;
    slice notes;
    uint64_t first; /* the rows before this one in the group are not wanted */

    /* The chunks' columns. They have the whole table's types, and this file may lack some. */
    const field *fields;
    unsigned field_count;

    uint64_t bytes_max; /* a row, or what decoding one needs, that is larger is TW_NO_MEMORY */
} group_request;

struct reader_ops {
    const char *name;
    unsigned version; /* raise it when `index` changes, so that manifests are built again */

    /* Capabilities. */
    bool prefers_blocks;  /* of cells: the default shuffle is by blocks */
    bool allows_empty;    /* a file of no bytes has no rows; else it is damaged */
    bool is_one_per_file; /* a row is a whole file, so `index` reads nothing and is not cached */
    bool cuts_groups;     /* it chooses where row groups start, and a later release may differ */

    /* By the name alone. If the user names the format, and no file is ROLE_DATA, all files that
     * are not ROLE_SIDE are taken. */
    file_role (*role_of)(const reader_ops *format, slice name);

    tw_status (*index)(const index_request *request, file_index *x, tw_error *error);

    /* Optional: makes `into` hold the values of both, as float64 does for int64, or returns false.
     * It is asked only where two files give a field different types. */
    bool (*widen)(field *into, const field *other);

    /* For row groups. The request stays in place until `close`, which follows if `*state` is set,
     * even after a failure. `next` appends one or more rows to an empty chunk, from the row `first`
     * on. It is not called past the group's last row. */
    tw_status (*open)(const group_request *request, void **state, tw_error *error);
    tw_status (*next)(void *state, rows *chunk, tw_error *error);
    void (*close)(void *state);

    /* Optional: about the most memory that those will hold, with a chunk. `*bytes` starts as
     * GROUP_USUAL_BYTES. It shapes the order, so it must not depend on where the file lies. */
    tw_status (*measure)(const group_request *request, uint64_t *bytes, tw_error *error);
};
