/* What to send, and what counts as good. */
#pragma once

#include "measure/replay/server.h"
#include "record/record.h"

#define REPLAY_RUNS_MAX 64
#define REPLAY_CONCURRENCY_MAX 10000
#define REPLAY_REQUESTS_MAX 1000000
#define REPLAY_TOKENS_MAX 2000000
#define REPLAY_GPUS_MAX 256
#define REPLAY_RATE_MAX 100000
#define SLO_SHARE_MIN 0.95 /* of the requests, for a run to meet the SLO */

typedef enum replay_latency {
    LATENCY_TTFT,
    LATENCY_TPOT,
    LATENCY_E2E,
    LATENCY_COUNT,
} replay_latency;

/* Such as "ttft_ms". */
extern const char *const latency_names[LATENCY_COUNT];

#define PERCENT_COUNT 4
extern const int latency_percents[PERCENT_COUNT];

/* Such as "chat". None for API_ANY. */
extern const char *const api_names[API_COUNT];

typedef struct replay_options {
    const char *url;
    const char *model; /* NULL to ask the server */
    replay_api api;

    uint32_t input_tokens; /* unless there is a trace */
    uint32_t output_tokens;
    const char *trace;
    double speed;
    double request_rate;    /* a second, at random times; 0: whenever a request ends */
    uint32_t shared_prefix; /* tokens */
    bool find_max;          /* from that rate, or else from the first concurrency */

    unsigned concurrencies[REPLAY_RUNS_MAX]; /* 0: no limit, for a trace or a rate */
    size_t run_count;
    unsigned requests;            /* in a run; 0 for the default */
    double slo_ms[LATENCY_COUNT]; /* 0: none */
    double timeout_s;
    double deadline_s; /* for all the runs; 0: none */

    /* The server's GPUs, if they are not this machine's. */
    bool gpus_given;
    const char *gpu_model;
    const char *gpu_uuids[REPLAY_GPUS_MAX]; /* NULL where unknown */
    size_t gpu_count;

    const record_origin *origin;
} replay_options;
