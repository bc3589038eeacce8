/* Reads of many objects at once: by ranged GETs, or from a Tensorwell server in batches. */
#pragma once

#include "s3/client/session.h"

/* One version of an object. */
typedef struct s3_object {
    slice key;
    slice etag; /* without quotes; may be empty */
    uint64_t size;
    int64_t modified_s;
} s3_object;

typedef struct s3_fetch {
    const object_read *reads; /* none is empty; neighbours in one object can share a request */
    size_t count;

    /* The result holds until the next call. */
    tw_status (*describe)(void *context, uint32_t object, s3_object *o, tw_error *error);
    void *context;

    bool long_ranges;          /* there are enough of them to keep the connections busy */
    const object_read *failed; /* set if a failure is one object's */
} s3_fetch;

tw_status s3_fetch_all(s3_session *s, s3_fetch *f, tw_error *error);
