/* A tw_writer stages changes for a transaction. It writes an object piece by piece:
 *
 *     writer_begin_object
 *     for each extent: writer_begin_extent, then writer_append or writer_reserve, writer_end_extent
 *     writer_end_object
 *
 * To abandon an object, begin the next. Compaction reclaims its bytes. */
#pragma once

#include "store/write/staged.h"
#include "store/write/transaction.h"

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

/* In place of a commit: uploads what is staged, and describes it in an empty buffer, so that a
 * writer on another node can adopt and commit it. In a local store it commits, and describes
 * nothing. */
tw_status writer_hand_over(tw_writer *writer, buffer *bytes, tw_error *error);
tw_status writer_adopt(tw_writer *writer, slice bytes, tw_error *error);

/* ---- For a backup, which copies rows as they are and applies them itself ---- */

/* As writer_end_object, with no rule checked. The name may be an area's. */
tw_status writer_end_verbatim(tw_writer *writer, url name, const object_facts *facts,
                              tw_error *error);

/* Of the object that was ended last. */
slice writer_record(const tw_writer *writer);

tw_status writer_stage(tw_writer *writer, url name, slice record, slice expected, tw_error *error);

/* Takes back what was staged after that size was given. False if the writer has stopped. */
size_t writer_staged_size(const tw_writer *writer);
bool writer_unstage(tw_writer *writer, size_t size);

/* As tw_commit, with other steps, which run even if nothing is staged. */
typedef tw_status staged_fn(void *context, transaction *t, slice staged, tw_error *error);
tw_status writer_commit_with(tw_writer *writer, staged_fn *apply, void *context, tw_error *error);
