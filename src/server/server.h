/* The S3 service. It takes over the process: see view_prepare_process. */
#pragma once

#include "base/base.h"
#include "base/error.h"

#define SERVER_THREADS_MAX 256

typedef struct server server;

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
    double max_staleness_s;              /* of a read from a shared store */
    void (*report)(const char *message); /* hears of failures, on any thread */
} server_options;

/* Opens or creates the store, and listens. The options' strings must outlive the server. */
tw_status server_open(const server_options *options, server **opened, tw_error *error);

/* With the port that it really got. */
const char *server_url(const server *s);

/* For keys.h. */
tw_store *server_store(const server *s);

/* Serves until `signal_fd`, a signalfd, has a signal. Requests in flight then get some time to
 * finish, which a second signal cuts short. */
tw_status server_run(server *s, int signal_fd, tw_error *error);

void server_close(server *s);
