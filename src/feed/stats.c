#include "feed/stats.h"

#include "base/text.h"

json_t *stats_as_json(tw_loader *loader)
{
    tw_loader_stats s = {.struct_size = sizeof s};
    tw_transfer_stats t = {.struct_size = sizeof t};
    tw_loader_get_stats(loader, &s, &t);
    char reason[4 * sizeof t.fallback_reason];
    text_printable(slice_of(t.fallback_reason), reason, sizeof reason);
#define COUNT(name, value) name, (json_int_t)(value)
    return json_pack(
        "{sI sI sI sI sf sf sf sf sf s{sI sI sI sI sI} s{sI sI sI sI} s{sI sI sI} sI sI ss?}",
        COUNT("samples", s.samples), COUNT("batches", s.batches), COUNT("bytes", s.bytes),
        COUNT("skipped", s.skipped), "seconds", s.seconds, "samples_per_second",
        s.samples_per_second, "cpu_seconds", s.cpu_seconds, "wait_seconds", s.wait_seconds,
        "wait_share", s.wait_share, "paths", COUNT("mapped", t.mapped_bytes),
        COUNT("staged", t.staged_bytes), COUNT("gds", t.gds_bytes),
        COUNT("gds-compat", t.gds_compat_bytes), COUNT("host", t.host_bytes), "s3",
        COUNT("requests", t.s3_requests), COUNT("retries", t.s3_retries),
        COUNT("bytes", t.s3_bytes), COUNT("cached_bytes", t.cached_bytes), "decoders",
        COUNT("hardware", s.hardware_images), COUNT("cuda", s.cuda_images),
        COUNT("cpu", s.cpu_images), COUNT("pinned_peak_bytes", t.pinned_peak_bytes),
        COUNT("fallbacks", t.fallbacks), "fallback_reason", reason[0] ? reason : NULL);
}
