/* Puts an archive's samples into its index, and reads those that are not addressable.
 *
 * A plain tar has cells. A zip or a compressed tar has row groups, whose notes list the members:
 *
 *     the count of fields, and their names
 *     for each sample: its stem, its folder's label plus 1 or else 0, whether a chunk may end after
 *         it, the count of its members
 *     for each of those: its field, packing, offset and size; in a zip, the rest of its zip_entry
 *
 * A compressed tar is read only forwards, so a chunk may end only where all later members lie
 * further on. Its members' offsets count from the access point at which their group starts. */
#pragma once

#include "feed/readers/byte_stream.h"
#include "feed/readers/members.h"

/* Ends the indexing of an archive whose members have all been added. A tar gives the stream that
 * it was read from. */
tw_status member_rows_index(member_list *list, const byte_stream *stream, tw_error *error);

/* These fit reader_ops. */
tw_status member_rows_open(const group_request *request, void **state, tw_error *error);
tw_status member_rows_next(void *state, rows *out, tw_error *error);
void member_rows_close(void *state);
