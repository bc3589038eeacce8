/* What a loader knows of a source: the fields that it reads, its labels, and its row groups. */
#pragma once

#include "feed/cursor_pool.h"
#include "feed/fill.h"
#include "feed/order/stretch.h"
#include "feed/scan/projection.h"

typedef struct scanned {
    /* The batch's columns come first. Labels and keys may need more fields. */
    projection projection;
    int label;           /* or -1 */
    int key;             /* or -1, if the table tells each row's key */
    class_list *classes; /* the feed's */
    buffer relabelled;   /* for each of the field's own classes, an int64_t; -1 if it is none */

    tw_transfer_stats counted; /* what the dataset had moved before the loader opened */

    /* Of row groups. Only the plan of a shuffle buffer changes these. */
    stretch stretch;
    uint64_t stretch_start; /* the feed's `starts`, when the stretch was found */
    buffer parked;          /* cursors that the latest plan leaves within their groups */

    cursor_pool cursors;
} scanned;

/* Sets the feed's samples and the input of its decoding. `decoded` has the field of each decoder,
 * or NULL for one that is to be found. */
tw_status scanned_open(feed *f, const tw_loader_options *options, const char *const *decoded,
                       tw_error *error);
void scanned_close(scanned *s);

/* The field for a decoder that names none: the only one that it could mean. */
tw_status scanned_choose_field(const tw_loader_options *options, const decoder_ops *ops,
                               const char **chosen, tw_error *error);

/* The label for a value of the field `label`. */
tw_status scanned_label(const scanned *s, slice value, int64_t *label, tw_error *error);
