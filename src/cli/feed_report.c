#include "cli/feed_report.h"

#include "base/clock.h"
#include "record/record.h"

#define S_PER_HOUR 3600

static uint64_t count(const json_t *object, const char *name)
{
    return (uint64_t)json_integer_value(json_object_get(object, name));
}

static void add_steps(json_t *result, const feed_steps *steps)
{
    double compute_s = (double)steps->compute_ns / NS_PER_S;
    double total_s = (double)steps->total_ns / NS_PER_S;
    json_object_update_new(result,
                           json_pack("{sf sf sf}", "accelerator_utilization", compute_s / total_s,
                                     "compute_seconds", compute_s, "total_seconds", total_s));
    if (steps->price_per_hour >= 0) {
        double lost = steps->price_per_hour * (1 - compute_s / total_s);
        json_object_update_new(result, json_pack("{sf sf}", "lost_usd", lost * total_s / S_PER_HOUR,
                                                 "lost_usd_per_hour", lost));
    }
}

static void print_sources(json_t *result)
{
    char size[SIZE_TEXT_BYTES];
    char cached[SIZE_TEXT_BYTES];
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach (json_object_get(result, "paths"), name, value) {
        if (json_integer_value(value) > 0) {
            printf("path        %s, %s\n", name,
                   cli_size((uint64_t)json_integer_value(value), size));
        }
    }
    const json_t *ucx = json_object_get(result, "ucx");
    if (json_is_object(ucx)) {
        printf("UCX         %s, with %s memory\n", member_text(ucx, "transport"),
               member_text(ucx, "memory"));
    }
    const json_t *s3 = json_object_get(result, "s3");
    if (count(s3, "requests") > 0) {
        printf("S3          %" PRIu64 " %s, %" PRIu64 " %s, %s; %s from the cache\n",
               COUNTED(count(s3, "requests"), "request", "requests"),
               COUNTED(count(s3, "retries"), "retry", "retries"),
               cli_size(count(s3, "bytes"), size), cli_size(count(s3, "cached_bytes"), cached));
    }
    json_object_foreach (json_object_get(result, "decoders"), name, value) {
        if (json_integer_value(value) > 0) {
            printf("decoder     %s, %" PRIu64 " %s\n", name,
                   COUNTED(json_integer_value(value), "image", "images"));
        }
    }
    if (count(result, "fallbacks") > 0) {
        printf("fallbacks   %" PRIu64 ", the latest: %s\n", count(result, "fallbacks"),
               member_text(result, "fallback_reason"));
    }
}

static void print_text(json_t *result, const char *device)
{
    char size[SIZE_TEXT_BYTES];
    double seconds = member_number(result, "seconds");
    printf("device      %s\n", device);
    printf("samples     %" PRIu64 " in %" PRIu64 " %s, %s\n", count(result, "samples"),
           COUNTED(count(result, "batches"), "batch", "batches"),
           cli_size(count(result, "bytes"), size));
    printf("rate        %.0f samples/s, %.2f GB/s\n", member_number(result, "samples_per_second"),
           seconds > 0 ? member_number(result, "bytes") / seconds / 1e9 : 0);
    printf("time        %.3f s, %.1f%% of it waiting\n", seconds,
           100 * member_number(result, "wait_share"));
    printf("CPU         %.3f s\n", member_number(result, "cpu_seconds"));
    print_sources(result);
    if (json_object_get(result, "accelerator_utilization")) {
        printf("utilisation %.1f%%: steps took %.3f s of %.3f s\n",
               100 * member_number(result, "accelerator_utilization"),
               member_number(result, "compute_seconds"), member_number(result, "total_seconds"));
    }
    if (json_object_get(result, "lost_usd")) {
        printf("lost        $%.2f an hour to waiting, $%.4f in this run\n",
               member_number(result, "lost_usd_per_hour"), member_number(result, "lost_usd"));
    }
}

void feed_report(json_t *stats, const char *device, const feed_steps *steps, bool json)
{
    json_t *result = json_pack("{ss}", "device", device);
    json_object_update_new(result, stats);
    if (steps->total_ns > 0) {
        add_steps(result, steps);
    }
    if (json) {
        cli_print_json(result);
    } else {
        print_text(result, device);
        json_decref(result);
    }
}
