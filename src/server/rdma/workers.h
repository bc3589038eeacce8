/* The server's side of RDMA: threads that each have a UCX worker, and the clients connected to
 * them.
 *
 * Only the server starts a put or a get, and only between a client's window and a stage, which is a
 * buffer of its own that no key is ever made for. A mover waits for no disk and no client: readers
 * fill a stage, and writers empty it. */
#pragma once

#include "rdma/rdma.h"
#include "s3/protocol/window.h"
#include "server/http/request.h"

#define STAGE_BYTES MIB

typedef struct stage {
    rdma_region region;
    struct stage *next;
} stage;

/* A request's hold on a client's connection. */
typedef struct passage {
    window_name window;
    buffer window_bytes;
    struct client *client;
    bool has_turn; /* for a stage, of which there are only so many */
    stage *stage;

    /* The first step that goes on ON_MOVER waits for its turn. A later one has `staged` bytes
     * moved, to or from `moved` in the window. Either then runs at `then`. */
    bool puts;
    size_t staged;
    uint64_t moved;
    place then;

    /* The mover's. */
    bool moving;
    rdma_work work;
    int64_t due_ns;

    uint32_t crc; /* the register, after the bytes that were put */
} passage;

tw_status movers_open(server *s, tw_error *error);
tw_status movers_start(server *s, tw_error *error);

/* Once no request is left. */
void movers_close(server *s);

/* Makes a token for the request's key, and gives the port at which one connection may show it. */
s3_code movers_invite(request *r, uint64_t *token, unsigned *port);

/* Gives the request a passage to the window that it names. */
s3_code passage_open(request *r);

/* Once it has its turn. */
s3_code passage_take_stage(request *r);
void passage_close(request *r);

void movers_submit(request *r);
