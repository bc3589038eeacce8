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

void transfer_stats_add(tw_transfer_stats *sum, const tw_transfer_stats *t)
{
    sum->mapped_bytes += t->mapped_bytes;
    sum->staged_bytes += t->staged_bytes;
    sum->gds_bytes += t->gds_bytes;
    sum->gds_compat_bytes += t->gds_compat_bytes;
    sum->host_bytes += t->host_bytes;
    sum->pinned_peak_bytes += t->pinned_peak_bytes;
    sum->fallbacks += t->fallbacks;
    sum->s3_requests += t->s3_requests;
    sum->s3_retries += t->s3_retries;
    sum->s3_bytes += t->s3_bytes;
    sum->cached_bytes += t->cached_bytes;
    sum->rdma_bytes += t->rdma_bytes;
    sum->ucx_tcp_bytes += t->ucx_tcp_bytes;
    sum->ucx_shm_bytes += t->ucx_shm_bytes;
    if (t->fallback_reason[0]) {
        memcpy(sum->fallback_reason, t->fallback_reason, sizeof t->fallback_reason);
    }
    if (t->ucx_transport[0]) {
        memcpy(sum->ucx_transport, t->ucx_transport, sizeof t->ucx_transport);
        sum->ucx_in_gpu = t->ucx_in_gpu;
    }
}
