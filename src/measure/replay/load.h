/* Sends requests from one thread, and times their answers. */
#pragma once

#include "base/task.h"
#include "measure/replay/answer.h"
#include "measure/replay/prompt.h"

#include <jansson.h>

/* One request may stay silent for so many timeouts while others get tokens, as it may be queued. */
#define QUEUED_TIMEOUTS 10

typedef struct replay_request {
    int64_t arrival_ns; /* it is not sent sooner after the start */
    uint32_t input_tokens;
    uint32_t output_tokens;
    uint32_t first_block; /* of its prefix, in the load's `blocks` */
    uint32_t block_count;
} replay_request;

typedef struct replay_load {
    const replay_server *server;
    const replay_dialect *dialect;
    const replay_request *requests; /* by arrival */
    size_t count;
    const uint64_t *blocks; /* ids; NULL if the prompts share nothing */
    uint32_t block_tokens;
    unsigned concurrency;
    int64_t timeout_ns;
    int64_t deadline_ns;     /* by the monotonic clock */
    long connect_timeout_ms; /* or 0 */
    const char *id;          /* a request's X-Request-Id is this, a dash and its index */
    task *task;
} replay_load;

typedef enum replay_outcome {
    OUTCOME_ABANDONED, /* at Ctrl-C or the deadline */
    OUTCOME_COMPLETED,
    OUTCOME_FAILED,
    OUTCOME_TIMED_OUT,
} replay_outcome;

typedef struct replay_sample {
    replay_outcome outcome;
    int http_status; /* or 0 */
    int64_t start_ns;
    replay_tokens tokens;
} replay_sample;

typedef struct replay_result {
    replay_sample *samples; /* of the requests that were sent */
    size_t count;
    json_t *failures; /* from a cause to how often it came */
    bool hung;
    bool overdue;
    unsigned peak_concurrency;
    int64_t start_ns;
    int64_t end_ns;
    int64_t cpu_ns;
} replay_result;

/* Raises the limit on open files, and gives the concurrency that it allows. */
unsigned load_capacity(void);

/* Ctrl-C, the deadline and a server that hangs end a run early, and are no error. Free the result
 * in any case. */
tw_status load_run(const replay_load *load, replay_result *result, tw_error *error);
void result_free(replay_result *result);

/* Of the failures; empty if there was none. */
const char *result_first_cause(const replay_result *result);
