/* What a reply means: whether its bytes are the right ones, whether to ask again, what to say. */
#pragma once

#include "s3/client/call.h"

typedef enum verdict {
    VERDICT_FINAL,     /* success, or a failure that would only repeat */
    VERDICT_RETRY,     /* after a pause */
    VERDICT_THROTTLED, /* after a pause, and with fewer calls at once */
    VERDICT_STALLED,
    VERDICT_ADJUSTED, /* at once: the region or the credentials have changed */
} verdict;

/* Sets the outcome's status, also on success. */
verdict call_judge(s3_call *c, const s3_target *t, CURLcode result, tw_error *outcome);
