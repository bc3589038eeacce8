#include "measure/replay/options.h"

const char *const api_names[API_COUNT] = {[API_COMPLETIONS] = "completions", [API_CHAT] = "chat"};
const char *const latency_names[LATENCY_COUNT] = {"ttft_ms", "tpot_ms", "e2e_ms"};
const int latency_percents[PERCENT_COUNT] = {5, 50, 95, 99};
