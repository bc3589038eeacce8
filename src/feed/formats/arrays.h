/* Samples that are arrays of one type and shape: an object each, or many cut from each object.
 *
 * The headers of objects that are cut are read at open. Those of the others, which may be millions,
 * travel with each batch and are checked then. */
#pragma once

#include "feed/formats/notes.h"
#include "feed/formats/npy.h"
#include "transfer/host_reader.h"

/* Starts as zeros. */
typedef struct arrays {
    array_type type; /* of one sample */
    uint64_t sample_bytes;
    bool has_headers; /* the first object is a .npy file, so all must be */
    bool is_cut;

    /* If it is cut. */
    uint64_t count;
    buffer starts;          /* each object's first sample, and where in it that lies */
    uint64_t skipped_bytes; /* of headers, if `has_headers` is false */
    slicer slicer;
} arrays;

/* Before the dataset is opened, so that a mistake costs no listing. */
tw_status arrays_check_options(const tw_arrays_options *options, tw_error *error);

/* `members` names the arrays among the objects, `stride` apart; NULL if all are. */
tw_status arrays_open(arrays *a, const tw_arrays_options *options, const dataset *d,
                      const uint32_t *members, size_t stride, uint64_t count, interrupter stop,
                      notes *n, tw_error *error);
void arrays_close(arrays *a);

/* If it is cut. Gives the object, and the samples in it from this one on. */
uint32_t arrays_locate(const arrays *a, uint64_t sample, uint64_t *offset, uint64_t *following);

/* If it is not cut. `header` is all that the object holds before its last `sample_bytes`. */
tw_status arrays_check_header(const arrays *a, slice header, tw_error *error);
