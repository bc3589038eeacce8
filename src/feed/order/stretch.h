/* A rank's samples in an epoch over row groups, which can only be read forwards.
 *
 * The groups are permuted, and each rank takes one *stretch* of that sequence. A stretch is cut at
 * the edges of groups into *strands*. Each shuffle buffer takes the next slice of every strand, in
 * proportion to its length. So a buffer mixes many groups even if each is larger than it, and no
 * group is read twice.
 *
 * What a partition leaves is each rank's unread places, in their old order. So after a resume, too,
 * groups are read forwards. */
#pragma once

#include "feed/order/order.h"

typedef struct group_map {
    uint64_t count; /* below 2^32 */

    /* The sample at which a group starts in the epoch with this seed; past the last, the end. */
    uint64_t (*start)(const void *context, uint64_t seed, uint64_t group);
    const void *context;
} group_map;

/* Starts as zeros. */
typedef struct stretch {
    buffer runs; /* of neighbours in one group */
    uint64_t size;
    unsigned strands;
    uint64_t cuts[STRANDS_MAX + 1];
} stretch;

/* Finds this rank's stretch in the order's present partition. */
tw_status stretch_open(stretch *s, const order *o, const group_map *groups, tw_error *error);
void stretch_free(stretch *s);

/* Gives a shuffle buffer's samples as they are best read, and any padding last.
 * order_permute_buffer shuffles those that are not padding. `slice_ends` gets the count of samples
 * up to the end of each strand's slice. */
void stretch_samples(const stretch *s, const order *o, uint64_t buffer_number, uint64_t *numbers,
                     size_t slice_ends[STRANDS_MAX]);
