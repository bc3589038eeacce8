#include "transfer/stats.h"

#include "base/text.h"

json_t *transfer_stats_as_json(const tw_transfer_stats *t)
{
    char reason[4 * sizeof t->fallback_reason];
    text_printable(slice_of(t->fallback_reason), reason, sizeof reason);
    json_t *ucx = t->ucx_transport[0] ? json_pack("{ss ss}", "transport", t->ucx_transport,
                                                  "memory", t->ucx_in_gpu ? "gpu" : "host")
                                      : NULL;
    return json_pack(
        "{s{sI sI sI sI sI sI sI sI} so? s{sI sI sI sI} sI sI ss?}", "paths",
        COUNT_FIELD("mapped", t->mapped_bytes), COUNT_FIELD("staged", t->staged_bytes),
        COUNT_FIELD("gds", t->gds_bytes), COUNT_FIELD("gds-compat", t->gds_compat_bytes),
        COUNT_FIELD("host", t->host_bytes), COUNT_FIELD("rdma", t->rdma_bytes),
        COUNT_FIELD("ucx-tcp", t->ucx_tcp_bytes), COUNT_FIELD("ucx-shm", t->ucx_shm_bytes), "ucx",
        ucx, "s3", COUNT_FIELD("requests", t->s3_requests), COUNT_FIELD("retries", t->s3_retries),
        COUNT_FIELD("bytes", t->s3_bytes), COUNT_FIELD("cached_bytes", t->cached_bytes),
        COUNT_FIELD("pinned_peak_bytes", t->pinned_peak_bytes),
        COUNT_FIELD("fallbacks", t->fallbacks), "fallback_reason", reason[0] ? reason : NULL);
}
