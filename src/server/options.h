#pragma once

#include "base/error.h"

#define SERVER_THREADS_MAX 256
#define SCRUB_RATE_DEFAULT UINT64_MAX

typedef struct server_options {
    const char *store;  /* NULL for the default */
    const char *listen; /* HOST:PORT */
    const char *tls_cert;
    const char *tls_key;
    const char *domain;     /* BUCKET.domain names a bucket, as BUCKET.localhost always does */
    const char *access_log; /* a file, "-", or NULL */
    const char *access_key; /* with `secret_key`, a key that may do everything; or NULL */
    const char *secret_key;
    bool rdma;
    unsigned threads;
    unsigned max_connections;
    unsigned timeout_s;
    unsigned upload_expiry_s;
    uint64_t scrub_rate;                 /* in bytes a second, or 0 for no scrubbing */
    double max_staleness_s;              /* of a read from a shared store */
    void (*report)(const char *message); /* hears of failures, on any thread */
} server_options;
