/* A lane's RDMA connection to a Tensorwell server, and its window.
 *
 * The server is told of no memory but the window, which is the lane's own. Bytes reach the user's
 * memory from there, once the server has answered and they are verified. So no server, however
 * late, can write into what has been handed back. A window whose request got no answer is given up.
 */
#pragma once

#include "rdma/rdma.h"
#include "s3/client/session.h"
#include "transfer/route.h"

/* Whether `auto` should take RDMA to move so many bytes. */
bool link_suits(const s3_client *client, uint64_t bytes);

/* It is kept from one job to the next, whatever their buckets. Set its engine before it is used. */
typedef struct rdma_link {
    engine *engine;
    pid_t process;

    buffer endpoint; /* the server's URL; empty without a connection */
    uint64_t token;
    rdma_domain *domain;
    rdma_worker worker;
    rdma_peer peer;
    rdma_transport transport;

    rdma_region region;
    shared_memory window; /* its `host` is NULL on a GPU */
    bool pinned;
    buffer key;
} rdma_link;

/* The rest needs a thread that has entered the GPU, if there is one. */

/* Connects and makes a window of `size` bytes, unless it has both. False if HTTP is to be used
 * instead; with the path forced, that is a failure. */
tw_status link_prepare(rdma_link *k, server_plan *plan, s3_session *s, uint64_t size, bool *ready,
                       tw_error *error);

/* These go before and after the requests that move the window's first `size` bytes. */
s3_windowed link_begin_requests(rdma_link *k, uint64_t size);
void link_end_requests(rdma_link *k, const s3_windowed *windowed, tw_status outcome);

/* After a job's Nth failure: drops the connection, and says whether a new one is worth a try. If
 * not, `auto` takes HTTP for a while. */
bool link_recover(rdma_link *k, server_plan *plan, unsigned failures, const tw_error *cause);

void link_count(rdma_link *k, uint64_t bytes);
void link_close(rdma_link *k);
