/* The table of the ways to prepare a source: the work that a decoder can do once, and not in every
 * epoch. prepare.c reads the source in chunks, runs the threads, writes the files, and resumes.
 *
 * A new way is a file in this folder, its options at the end of tw_prepare_options, and a line in
 * prepare.c's list. */
#pragma once

#include "feed/readers/rows.h"
#include "feed/scan/source.h"

typedef struct preparation {
    /* prepare.c sets these. */
    tw_source *source;
    const tw_prepare_options *options;

    /* `open` sets these. */
    const char *inputs[TW_FIELDS_MAX + 3]; /* the fields that are read, and then NULL */
    uint64_t mean_bytes;                   /* of those, in one sample */
    schema outputs;
    uint64_t digest; /* differs between options that give other outputs */
    bool keeps_keys;
    bool skips_corrupt; /* so a bad row's inputs are all null, in place of an error */
    void *state;
} preparation;

typedef struct preparer_ops {
    bool (*is_asked_for)(const tw_prepare_options *options);

    /* `close` follows if it has set `state`, even after a failure. */
    tw_status (*open)(preparation *p, tw_error *error);
    void (*close)(preparation *p);

    /* Appends a row to `to` for each of `from`, which are the samples from `first` on. One that it
     * ends with rows_end_bad is left out and counted. Many threads call it at once. */
    tw_status (*convert)(preparation *p, const rows *from, uint64_t first, rows *to,
                         tw_error *error);
} preparer_ops;
