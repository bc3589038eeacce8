/* Drives libcurl's transfers from epoll. Its own curl_multi_perform polls every transfer at every
 * turn, which with many in flight costs several times what a request does.
 *
 * A poller holds its transfers' connections. So the process keeps some pollers that nobody uses,
 * for the next session with the same endpoint. */
#pragma once

#include "s3/client/outage.h"
#include "s3/protocol/http.h"

/* More work for a thread that waits, such as an RDMA worker's events. Zero is none. */
typedef struct event_source {
    int fd;
    bool (*progress)(void *context); /* returns whether it can wait until `fd` is readable */
    void *context;
} event_source;

/* It must not move while it is open. */
typedef struct poller {
    CURLM *multi;
    int epoll_fd;
    event_source events;
    const s3_service *endpoint;
    unsigned peak; /* the most transfers at once, so about how many connections it has */
} poller;

tw_status poller_open(poller *p, unsigned connections, tw_error *error);
void poller_close(poller *p);

/* An idle one, or else a new one. */
tw_status poller_borrow(const s3_service *endpoint, unsigned connections, poller **borrowed,
                        tw_error *error);

/* It must have no transfers, and be this process's own. */
void poller_give_back(poller *p);

void poller_watch(poller *p, event_source events);

/* Waits, at most until `until_ns`, for transfers that can go on, and lets them. It sleeps through
 * the first `coalesce_ns` of a wait. */
tw_status poller_turn(poller *p, int64_t until_ns, int64_t coalesce_ns, tw_error *error);
