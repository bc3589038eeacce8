/* The files under a scanned address, and the format that they are in. */
#pragma once

#include "feed/formats/labels.h"
#include "feed/readers/reader.h"

/* Starts as zeros. */
typedef struct scan_listing {
    buffer formats; /* the program's own, an arrow_reader each */
    dataset *dataset;
    const reader_ops *format;
    buffer objects; /* the data files, a uint32_t each */
    labels labels;  /* of those, if each is a sample */
    buffer classes; /* the labels' names, each terminated */
    buffer warning;

    uint64_t stamp;    /* differs once a file changes, or an option that shapes the manifest */
    bool has_versions; /* else a change may not show in the stamp */
} scan_listing;

/* `saved` is empty, or comes from dataset_save_listing. The dataset's digests cover the data files
 * alone, so that a new README ends no run. */
tw_status listing_open(scan_listing *l, const char *address, const tw_source_options *options,
                       slice saved, interrupter stop, tw_error *error);
void listing_close(scan_listing *l);
