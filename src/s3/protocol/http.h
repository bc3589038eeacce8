/* libcurl, set up the one way that all requests share. */
#pragma once

#include "base/buffer.h"
#include "base/task.h"

#include <curl/curl.h>

/* NULL if memory runs out. `ca_bundle` may be NULL. Both must outlive the handle. */
CURL *http_handle(const char *ca_bundle, char problem[CURL_ERROR_SIZE]);

CURLM *http_multi(void);

/* Takes lines that each end in a NUL. NULL if memory runs out. */
struct curl_slist *http_headers(const buffer *lines);

/* One small request. */
typedef struct http_request {
    const char *method;
    const char *url;
    buffer headers; /* as for http_headers */
    slice body;
    const char *ca_bundle;
    bool no_proxy;
    long timeout_ms;
    interrupter stop;
    unsigned attempts; /* 0 for a few */

    /* Tells of answers besides 429 and 5xx that call for another attempt. It may be NULL. */
    bool (*is_transient)(long status, slice answer);
} http_request;

static inline bool http_is_transient(long status)
{
    return status == 429 || status >= 500;
}

/* Waits for the answer, and asks again after one that says to. TW_IO if none comes. */
tw_status http_ask(const http_request *q, long *status, buffer *answer, tw_error *error);

/* How long to pause after so many failures in a row. The ranks of a job start together, and
 * `random` spreads them out. */
int64_t http_backoff_ns(int64_t first_ns, unsigned failures, uint64_t random);

/* Sleeps for that long. False if it is interrupted. */
bool http_back_off(int64_t first_ns, unsigned failures, interrupter stop);

/* Whether text can go into a header. */
bool http_is_printable(slice text);
