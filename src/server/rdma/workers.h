/* The server's side of RDMA.
 *
 * Terms
 *   window         Memory that a client has registered, and names in a request.
 *   token          A random number that ties a client's UCX connection to its access key.
 *   RDMA thread    It has one UCX worker, and the clients that are connected to that.
 *   bounce buffer  Registered memory of the server's. No remote key is ever made for it.
 *   slot           The right to hold a bounce buffer. There are only so many, to bound the memory.
 *   transfer       One request's use of a client's connection, a slot and a bounce buffer.
 *
 * A client gets a token and a port by HTTP, connects UCX there, and then names the token and a
 * window in its requests. Only the server starts a put or a get, between that window and a bounce
 * buffer. A request first waits for a slot. It then goes back and forth between its client's RDMA
 * thread, which moves one buffer, and a reader that fills the buffer or a writer that empties it.
 * So an RDMA thread waits for no disk and no client. It cuts a connection on which a move fails or
 * takes too long, and forgets clients that have been idle for the server's timeout. */
#pragma once

#include "rdma/rdma.h"
#include "s3/protocol/window.h"
#include "server/http/request.h"

#define BOUNCE_BYTES MIB

typedef struct bounce_buffer {
    rdma_region region;
    struct bounce_buffer *next;
} bounce_buffer;

typedef struct rdma_transfer {
    window_name window;
    buffer window_bytes;
    bounce_buffer *bounce;

    /* The next move: `staged` bytes, to or from the offset `moved` in the window. */
    bool puts;
    size_t staged;
    uint64_t moved;
    uint32_t crc; /* the register, after the bytes that were put */

    /* Private to workers.c. */
    struct client *client;
    bool has_slot;
    place then;
    bool moving;
    rdma_work work;
    int64_t due_ns;
} rdma_transfer;

/* They listen at `host`, a numeric address. */
tw_status rdma_threads_open(service *s, const char *host, tw_error *error);
tw_status rdma_threads_start(service *s, tw_error *error);

/* Once no request is left. */
void rdma_threads_close(service *s);

/* Makes a token for the request's key, and gives the port at which one connection may show it. */
s3_code rdma_issue_token(request *r, uint64_t *token, unsigned *port);

/* Sets `r->rdma`, for the window that the request names. */
s3_code rdma_transfer_open(request *r);

/* These two end a step. `step` runs at `then`, once the request has a slot or has made its move. */
s3_code rdma_transfer_await_slot(request *r, place then, step_fn *step);
s3_code rdma_transfer_move(request *r, place then, step_fn *step);

/* Once it has its slot. */
s3_code rdma_transfer_take_buffer(request *r);

void rdma_transfer_close(request *r);
