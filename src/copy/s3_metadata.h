/* An object's headers and tags, between S3's requests and the entries of store/format/metadata.h.
 */
#pragma once

#include "s3/client/call.h"

/* From a reply whose call has `keeps_fields`. */
void metadata_of_reply(const s3_call *c, buffer *metadata, bool *has_tags);

/* From the reply to GET ?tagging. False if it is no such document. */
bool metadata_of_tagging(slice document, buffer *metadata);

bool metadata_has_user_headers(slice metadata);

/* Appends the lines for a call's `more_headers`. */
tw_status metadata_as_headers(slice metadata, buffer *lines, tw_error *error);
