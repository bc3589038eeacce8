#include "fleet/metrics.h"

#include "gpu/monitor.h"
#include "record/cell.h"

#include <ctype.h>
#include <stdio.h>

const run_kind run_kinds[RUN_KINDS] = {
    {"mark", "size copy_bytes repeats seconds"},
    {"replay", "gpus model api input_tokens output_tokens trace concurrency requests slo.ttft_ms "
               "slo.tpot_ms slo.e2e_ms request_rate shared_prefix"},
    {"doctor", "gpus device bytes dataset step_seconds", true},
    {"table", "", true},
    {"nccl", "collective max_bytes hosts"},
    {"nvbandwidth", ""},
    {"dcgm", "", .may_lack_model = true},
    {"gpu_burn", "precision", .may_lack_model = true},
    {"superbench", "scope", .may_lack_model = true},
    {"vllm", "model requests request_rate concurrency input_tokens output_tokens",
     .may_lack_model = true},
};

const run_kind *run_kind_find(slice name)
{
    for (size_t i = 0; i < RUN_KINDS; i++) {
        if (cell_names_match(name, slice_of(run_kinds[i].name))) {
            return &run_kinds[i];
        }
    }
    return NULL;
}

const known_metric known_metrics[KNOWN_METRICS] = {
    {"fp16_tflops", "mark", .headline = true, .drafted = true,
     .in_words = "FP16 speed (fp16_tflops)"},
    {"bf16_tflops", "mark", .in_words = "BF16 speed (bf16_tflops)"},
    {"copy_gb_per_s", "mark", .headline = true, .drafted = true,
     .in_words = "memory speed (copy_gb_per_s)"},
    {"host_to_gpu_gb_per_s", "mark", .in_words = "upload speed (host_to_gpu_gb_per_s)"},
    {"gpu_to_host_gb_per_s", "mark", .in_words = "download speed (gpu_to_host_gb_per_s)"},
    {"fp8_tflops", "mark", .in_words = "FP8 speed (fp8_tflops)"},
    {"burn_tflops", "mark", .in_words = "speed under long load (burn_tflops)"},
    {"memory_test_gb_per_s", "mark"},
    {"peer_gb_per_s", "mark", .in_words = "speed to other GPUs (peer_gb_per_s)"},
    {METRIC_GOODPUT, "replay", .headline = true, .drafted = true,
     .in_words = "serving speed (" METRIC_GOODPUT ")"},
    {METRIC_THROUGHPUT, "replay"},
    {"total_tokens_per_s", "replay"},
    {"goodput_requests_per_s", "replay"},
    {"requests_per_s", "replay"},
    {"failure_rate", "replay"},
    {"ttft_ms_p5", "replay"},
    {"ttft_ms_p50", "replay"},
    {"ttft_ms_p95", "replay"},
    {"ttft_ms_p99", "replay", .drafted = true},
    {"tpot_ms_p5", "replay"},
    {"tpot_ms_p50", "replay"},
    {"tpot_ms_p95", "replay"},
    {"tpot_ms_p99", "replay", .drafted = true},
    {"e2e_ms_p5", "replay"},
    {"e2e_ms_p50", "replay"},
    {"e2e_ms_p95", "replay"},
    {"e2e_ms_p99", "replay"},
    {"nccl_host_gb_per_s", "nccl", .drafted = true,
     .in_words = "speed between its GPUs (nccl_host_gb_per_s)"},
    {"nccl_pair_gb_per_s", "nccl", .drafted = true,
     .in_words = "network speed (nccl_pair_gb_per_s)"},
    {"nccl_group_gb_per_s", "nccl", .in_words = "network speed (nccl_group_gb_per_s)"},
    {"gpu_burn_gflops", "gpu_burn", .drafted = true},
    {"dcgm_tests_passed", "dcgm"},
};

const known_metric *metric_find(const char *name)
{
    for (size_t i = 0; i < KNOWN_METRICS; i++) {
        if (cell_names_match(slice_of(name), slice_of(known_metrics[i].name))) {
            return &known_metrics[i];
        }
    }
    return NULL;
}

const char *metric_in_words(const char *name)
{
    const known_metric *known = metric_find(name);
    return known && known->in_words ? known->in_words : name;
}

bool metric_is_of(const char *name, const char *kind)
{
    const known_metric *known = metric_find(name);
    return known && strcmp(known->kind, kind) == 0;
}

static bool is_letter(char byte)
{
    return (uint8_t)byte >= 0x80 || isalnum((uint8_t)byte);
}

static slice next_word(const char **text)
{
    while (**text && !is_letter(**text)) {
        ++*text;
    }
    slice found = {*text, 0};
    for (; is_letter(**text); ++*text) {
        found.size++;
    }
    return found;
}

bool has_words(const char *name, const char *wanted)
{
    for (slice one = next_word(&wanted); one.size > 0; one = next_word(&wanted)) {
        const char *rest = name;
        slice other = next_word(&rest);
        while (other.size > 0 && !cell_names_match(one, other)) {
            other = next_word(&rest);
        }
        if (other.size == 0) {
            return false;
        }
    }
    return true;
}

metric_sense metric_sense_of(const char *name)
{
    /* The first that fits decides: "ms per token" is a time, and "tokens per s" a rate. */
    static const struct {
        const char *words;
        metric_sense sense;
    } units[] = {
        {"ms", SENSE_LESS},        {"us", SENSE_LESS},           {"failure rate", SENSE_LESS},
        {"latency", SENSE_LESS},   {"duration", SENSE_LESS},     {"seconds", SENSE_LESS},
        {"time", SENSE_LESS},      {"runtime", SENSE_LESS},      {"per s", SENSE_MORE},
        {"gb s", SENSE_MORE},      {"tflops", SENSE_MORE},       {"gflops", SENSE_MORE},
        {"bandwidth", SENSE_MORE}, {"throughput", SENSE_MORE},   {"ns", SENSE_LESS},
        {"lat", SENSE_LESS},       {"steptime", SENSE_LESS},     {"overhead", SENSE_LESS},
        {"bw", SENSE_MORE},        {"busbw", SENSE_MORE},        {"algbw", SENSE_MORE},
        {"flops", SENSE_MORE},     {"tests passed", SENSE_MORE},
    };
    for (size_t i = 0; i < COUNT_OF(units); i++) {
        if (has_words(name, units[i].words)) {
            return units[i].sense;
        }
    }
    return SENSE_UNKNOWN;
}

bool hardware_is(const char *name, const char *wanted)
{
    /* Other tools do not say that "NVIDIA H100 80GB HBM3" is an SXM board. */
    char whole[4096];
    snprintf(whole, sizeof whole, "%s %s", name, monitor_form_factor(name));
    return !wanted[0] ||
           (has_words(whole, wanted) && has_words(name, "MIG") == has_words(wanted, "MIG"));
}
