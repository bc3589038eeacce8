/* Bucket policies. The only ones that are taken let anybody read or list all or part of a bucket.
 *
 * A policy is translated once, when it is put, into ENTRY_PUBLIC entries of the bucket's settings.
 * The name of such an entry is an action's letter, followed by '*' if its value is a prefix rather
 * than a whole key. Requests are judged by these entries alone. */
#pragma once

#include "store/format/metadata.h"

#define POLICY_MAX_BYTES (20 * KIB)

/* Settings store these letters. */
typedef enum public_action {
    PUBLIC_READ = 'r',   /* an object */
    PUBLIC_LIST = 'l',   /* with a prefix */
    PUBLIC_LOCATE = 'b', /* the bucket, which any other action implies */
} public_action;

/* Appends the policy's text and its entries to `settings`. TW_INVALID means that it is malformed,
 * and TW_UNSUPPORTED that it asks for something else. */
tw_status policy_translate(slice text, slice bucket, buffer *settings, tw_error *error);

bool policy_allows(slice settings, public_action action, slice key);
