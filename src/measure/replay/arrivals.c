#include "measure/replay/arrivals.h"

void trace_add(replay_trace *trace, const replay_request *request)
{
    /* That is how a service logs a request that failed. */
    if (request->input_tokens == 0 || request->output_tokens == 0) {
        trace->empty_rows++;
        return;
    }
    size_t count = BUFFER_COUNT(trace->requests, replay_request);
    trace->reordered |=
        count > 0 &&
        request->arrival_ns < BUFFER_ITEMS(trace->requests, replay_request)[count - 1].arrival_ns;
    buffer_append(&trace->requests, request, sizeof *request);
}
