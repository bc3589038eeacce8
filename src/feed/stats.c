#include "feed/stats.h"

#include "base/options.h"
#include "transfer/stats.h"

static json_t *both_as_json(const tw_loader_stats *s, const tw_transfer_stats *t)
{
    json_t *stats = json_pack(
        "{sI sI sI sI sf sf sf sf sf s{sI sI sI}}", COUNT_FIELD("samples", s->samples),
        COUNT_FIELD("batches", s->batches), COUNT_FIELD("bytes", s->bytes),
        COUNT_FIELD("skipped", s->skipped), "seconds", s->seconds, "samples_per_second",
        s->samples_per_second, "cpu_seconds", s->cpu_seconds, "wait_seconds", s->wait_seconds,
        "wait_share", s->wait_share, "decoders", COUNT_FIELD("hardware", s->hardware_images),
        COUNT_FIELD("cuda", s->cuda_images), COUNT_FIELD("cpu", s->cpu_images));
    json_object_update_new(stats, json_pack("{sI sI sI}", COUNT_FIELD("tokens", s->tokens),
                                            COUNT_FIELD("pad_tokens", s->pad_tokens),
                                            COUNT_FIELD("truncated_tokens", s->truncated_tokens)));
    json_object_set_new(stats, "video",
                        json_pack("{sI sI sI}", COUNT_FIELD("hardware_clips", s->hardware_clips),
                                  COUNT_FIELD("cpu_clips", s->cpu_clips),
                                  COUNT_FIELD("hardware_frames", s->hardware_frames)));
    json_object_update_new(stats, transfer_stats_as_json(t));
    return stats;
}

json_t *stats_as_json(tw_loader *loader)
{
    tw_loader_stats s = {.struct_size = sizeof s};
    tw_transfer_stats t = {.struct_size = sizeof t};
    tw_loader_get_stats(loader, &s, &t);
    return both_as_json(&s, &t);
}

char *tw_stats_json(const tw_loader_stats *stats, const tw_transfer_stats *transfer)
{
    tw_loader_stats s;
    tw_transfer_stats t;
    if (options_read(&s, stats, NULL) != TW_OK || options_read(&t, transfer, NULL) != TW_OK) {
        return NULL;
    }
    json_t *json = stats ? both_as_json(&s, &t) : transfer_stats_as_json(&t);
    char *text = json_dumps(json, 0);
    json_decref(json);
    return text;
}
