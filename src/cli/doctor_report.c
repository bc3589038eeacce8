#include "cli/doctor_report.h"

#include "cli/recording.h"
#include "measure/doctor/doctor.h"

static void print_checks(const json_t *details)
{
    static const char *const verdicts[][2] = {
        {VERDICT_DIRECT, "can reach the GPU directly."},
        {VERDICT_INDIRECT, "has no direct path to the GPU. The lines marked `blocks` say why."},
        {VERDICT_UNPROVEN, "may or may not reach the GPU directly: no transfer has shown which."},
        {VERDICT_NO_GPU, "was checked without a GPU. What is marked `blocks` would keep it from "
                         "reaching one directly."},
    };
    for (size_t i = 0; i < COUNT_OF(verdicts); i++) {
        if (strcmp(member_text(details, "verdict"), verdicts[i][0]) == 0) {
            printf("Data at %s %s\n\n",
                   member_text(details, "path")[0] ? member_text(details, "path") : "this path",
                   verdicts[i][1]);
        }
    }
    const json_t *checks = json_object_get(details, "checks");
    for (size_t i = 0; i < json_array_size(checks); i++) {
        const json_t *check = json_array_get(checks, i);
        printf("%-8s %-16s %s\n", member_text(check, "level"), member_text(check, "check"),
               member_text(check, "finding"));
        if (member_text(check, "fix")[0]) {
            printf("%25s -> %s\n", "", member_text(check, "fix"));
        }
    }
}

static void print_row(const json_t *row, double price_per_hour)
{
    const json_t *paths = json_object_get(row, "paths");
    printf("  %-10s %-11s %7.3f %8.0f", member_text(row, "pattern"),
           member_number(paths, "gds-compat") > 0 ? "gds-compat" : member_text(row, "path"),
           member_number(row, "gb_per_s"), member_number(row, "requests"));
    static const char *const latencies[] = {"ms_mean", "ms_p50", "ms_p95", "ms_p99"};
    for (size_t i = 0; i < COUNT_OF(latencies); i++) {
        if (json_is_number(json_object_get(row, latencies[i]))) {
            printf(" %8.2f", member_number(row, latencies[i]));
        } else {
            printf(" %8s", "-");
        }
    }
    printf(" %6.1f %9.2f", member_number(row, "cpu_cores"), member_number(row, "cpu_s_per_gb"));
    if (json_object_get(row, "steps_per_s")) {
        printf("  %.1f steps/s, the GPU waits %.0f%%", member_number(row, "steps_per_s"),
               100 * member_number(row, "gpu_wait_share"));
    }
    if (json_object_get(row, "steps_per_s") && price_per_hour > 0) {
        printf(", $%.2f an hour", price_per_hour * member_number(row, "gpu_wait_share"));
    }
    putchar('\n');
}

static void print_work(const json_t *rows, const char *work, const char *title, double price)
{
    static const char *const patterns[] = {"large", "small", "unaligned", "preset", "dataset"};
    for (size_t p = 0; p < COUNT_OF(patterns); p++) {
        for (size_t i = 0; i < json_array_size(rows); i++) {
            const json_t *row = json_array_get(rows, i);
            if (strcmp(member_text(row, "work"), work) != 0 ||
                strcmp(member_text(row, "pattern"), patterns[p]) != 0) {
                continue;
            }
            if (title) {
                printf("\n%-24s %7s %8s %8s %8s %8s %8s %6s %9s\n", title, "GB/s", "requests",
                       "mean ms", "P50 ms", "P95 ms", "P99 ms", "cores", "CPU s/GB");
                title = NULL;
            }
            print_row(row, price);
        }
    }
}

static void print_preset(const json_t *preset)
{
    const json_t *gpus = json_object_get(preset, "gpus");
    printf(
        "For MLPerf Storage's %s, one reader gets %.3g GB/s. That keeps these GPUs %.0f%% busy:\n",
        member_text(preset, "name"), member_number(preset, "gb_per_s"),
        100 * member_number(preset, "busy_share"));
    for (size_t i = 0; i < json_array_size(gpus); i++) {
        const json_t *one = json_array_get(gpus, i);
        printf("  %4.0f %s, which need %.3g GB/s each\n", member_number(one, "fed"),
               member_text(one, "gpu"), member_number(one, "gb_per_s_each"));
    }
    puts("This is an estimate, and not an official MLPerf result.");
}

static void print_bench(json_t *bench, double price)
{
    const json_t *rows = json_object_get(bench, "rows");
    print_work(rows, "read", "Cold reads", price);
    print_work(rows, "warm_read", "Warm reads", price);
    print_work(rows, "write", "Durable writes", price);
    print_work(rows, "training", "Training, cold", price);
    putchar('\n');
    const char *name = NULL;
    json_t *reason = NULL;
    json_object_foreach (json_object_get(bench, "refused"), name, reason) {
        printf("Not measured: %s\n", json_string_value(reason));
    }
    if (member_text(json_object_get(bench, "fallback"), "text")[0]) {
        printf("Fallback: %s.\n", member_text(json_object_get(bench, "fallback"), "text"));
    }
    if (json_object_get(bench, "bottleneck")) {
        printf("The bottleneck is %s.\n",
               member_text(json_object_get(bench, "bottleneck"), "text"));
    }
    if (json_object_get(bench, "preset")) {
        print_preset(json_object_get(bench, "preset"));
    }
}

void doctor_print(const json_t *record)
{
    const json_t *details = json_object_get(record, "details");
    print_checks(details);
    if (json_object_get(details, "bench")) {
        print_bench(json_object_get(details, "bench"),
                    member_number(json_object_get(record, "price"), "usd_per_hour"));
    }
    recording_print_notes(record, "Note: ");
}
