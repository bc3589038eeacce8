/* A network thread: one libmicrohttpd daemon, which the thread drives itself.
 *
 * In each turn it takes the requests that other threads have returned and the connections that the
 * listener has accepted, runs the daemon once, and hands all of the turn's writes to the committer
 * together. It then sleeps until a socket or its mailbox has something. A connection stays with
 * one loop, so loops share almost no memory. */
#pragma once

#include "server/admin/certificate.h"
#include "server/exchange.h"

#include <sys/socket.h>

typedef struct accepted_socket {
    int fd;
    socklen_t address_size;
    struct sockaddr_storage address;
} accepted_socket;

typedef struct loop {
    /* For the main thread. */
    pthread_t thread;
    bool started;
    atomic_bool ended;

    /* Under `mutex`. */
    pthread_mutex_t mutex;
    buffer accepted;
    atomic_bool has_accepted; /* read without the lock, which most turns then need not take */

    /* Its own thread's. */
    dispatcher dispatcher;
    const certificate *certificate;
    struct MHD_Daemon *daemon;
    int hangups_fd; /* an epoll set of its connections */
    int64_t hangups_at_ns;
} loop;

/* Set what dispatcher_open needs first. */
tw_status loop_open(loop *l, const certificate *tls, tw_error *error);
tw_status loop_start(loop *l, tw_error *error);

/* These two are for other threads. */
void loop_adopt(loop *l, const accepted_socket *connection);
void loop_wake(loop *l);

/* Its thread ends once the server is stopping and its requests are over. This waits for that. */
void loop_join(loop *l);
void loop_close(loop *l);
