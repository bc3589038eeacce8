/* The S3 server. It takes over the process: see view_prepare_process.
 *
 * Its parts, the lowest first:
 *   auth/   Access keys and their rights.
 *   http/   A request: its headers, signature, body and reply, and the threads that run its steps.
 *   rdma/   Bodies that travel by RDMA.
 *   ops/    S3's operations.
 *   admin/  Metrics, the access log, and the janitor, which looks after the store.
 * Above them, routes.c finds a request's operation, and exchange.c, loop.c and listener.c connect
 * all of this to libmicrohttpd and the network. */
#pragma once

#include "server/options.h"

typedef struct server server;

/* Opens or creates the store, and listens. The options' strings must outlive the server. */
tw_status server_open(const server_options *options, server **opened, tw_error *error);

/* With the port that it really got. */
const char *server_url(const server *s);

/* For keys.h. */
tw_store *server_store(const server *s);

/* Serves until `signal_fd`, a signalfd, has a signal. Requests in flight then get some time to
 * finish, which a second signal cuts short. SIGHUP only reloads the certificate and the log. */
tw_status server_run(server *s, int signal_fd, tw_error *error);

void server_close(server *s);
