/* A tw_writer stages changes for a transaction. It writes an object piece by piece:
 *
 *     writer_begin_object
 *     for each extent: writer_begin_extent, then writer_append or writer_reserve, writer_end_extent
 *     writer_end_object
 *
 * To abandon an object, begin the next. Compaction reclaims its bytes. */
#pragma once

#include "store/store.h"

void writer_begin_object(tw_writer *writer);

/* How many of an object's `remaining` bytes fit its next extent. */
uint32_t writer_extent_bytes(const tw_writer *writer, uint64_t remaining);

tw_status writer_begin_extent(tw_writer *writer, uint32_t size, tw_error *error);

/* Takes whole blocks, except at the extent's end. */
tw_status writer_append(tw_writer *writer, const void *data, size_t size, tw_error *error);

/* Where the caller writes a whole extent, through a descriptor of its own. */
typedef struct reservation {
    int fd; /* the caller closes it */
    uint64_t offset;
    uint32_t *sums; /* for the caller to fill, one per block */
} reservation;

tw_status writer_reserve(tw_writer *writer, reservation *place, tw_error *error);
tw_status writer_end_extent(tw_writer *writer, tw_error *error);

/* Gives back the disk space of an object that will not be ended, and keeps no extent of another. */
void writer_discard_object(tw_writer *writer);

/* Adds an extent that stays where it is. */
void writer_keep_extent(tw_writer *writer, const extent *e);

/* The checksums of the blocks written since writer_begin_object. */
slice writer_block_sums(const tw_writer *writer);

/* Stages the object. With a non-empty `replaces`, only a row that holds that record changes. */
tw_status writer_end_object(tw_writer *writer, url name, const object_facts *facts, slice replaces,
                            tw_error *error);

/* All of the above, for an object that is in memory. */
tw_status writer_put(tw_writer *writer, url name, slice data, const object_facts *facts,
                     tw_error *error);

tw_status writer_delete(tw_writer *writer, url name, tw_error *error);

/* Whether enough is staged that a bulk job should commit. */
bool writer_is_due(const tw_writer *writer);
