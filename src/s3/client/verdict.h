/* What a reply means: whether its bytes are the right ones, whether to ask again, what to say. */
#pragma once

#include "s3/client/call.h"

/* Whether all of a read's bytes have arrived, and are sound. */
verdict call_judge_bytes(s3_call *c, tw_error *outcome);

/* S3's entry for call_protocol. */
verdict call_judge(s3_call *c, const s3_target *t, CURLcode result, tw_error *outcome);
