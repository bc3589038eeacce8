/* Remote memory access through UCX, which is loaded at run time and picks the transport.
 *
 * Any thread may use a domain and its regions. A worker and its peers are for one thread at a time,
 * and nothing happens to them unless it makes progress. Zeros may be closed too. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

#define RDMA_KEY_MAX_BYTES 1024
#define RDMA_HOST_BYTES 64

typedef struct rdma_domain rdma_domain;

/* Whether the machine has an InfiniBand or RoCE card. Soft-RoCE is none. */
bool rdma_has_card(void);

/* UCX on the RDMA devices and on the interface that has the numeric address `host`, unless
 * UCX_NET_DEVICES names others. It stays open for the life of the process. TW_UNSUPPORTED without
 * UCX. */
tw_status rdma_open(const char *host, rdma_domain **opened, tw_error *error);

bool rdma_reaches_gpu(const rdma_domain *d);

/* Once a domain has opened: the N of UCX 1.N. */
unsigned rdma_release(void);

/* ---- Registered memory ---- */

typedef struct rdma_region {
    rdma_domain *domain;
    uint64_t address; /* 0 for UCX to allocate it, as memory that a local peer can map */
    uint64_t size;
    bool on_gpu;
    void *handle;
} rdma_region;

/* Set all but `handle`. With `key`, peers that are given it may read and write the region. */
tw_status rdma_register(rdma_region *r, buffer *key, tw_error *error);
void rdma_deregister(rdma_region *r);

/* Frees the pages of a region that UCX allocated, and keeps its addresses for ever. A process on
 * this machine can write to an address, whatever has been deregistered. */
void rdma_retire(rdma_region *r);

/* ---- Workers ---- */

typedef struct rdma_peer rdma_peer;

typedef struct rdma_worker {
    void *handle;
    int fd; /* readable when there is progress to make */

    /* For one that listens: gives the peer that a client's token was made for, or NULL. */
    rdma_peer *(*admit)(void *context, uint64_t token);
    void *context;
    void *listener;
} rdma_worker;

/* It sends `token` when it connects. It must not move while it is open. */
tw_status rdma_worker_open(rdma_worker *w, rdma_domain *d, uint64_t token, tw_error *error);

/* Nothing arrives afterwards, and its peers are gone. */
void rdma_worker_close(rdma_worker *w);

tw_status rdma_listen(rdma_worker *w, const char *host, unsigned *port, tw_error *error);

/* Returns whether it is safe to sleep until `fd` is readable. */
bool rdma_progress(rdma_worker *w);

/* ---- Connections ---- */

/* What is under way on one. */
typedef struct rdma_work {
    void *requests[2];
} rdma_work;

struct rdma_peer {
    void *endpoint;
    void *key;
    rdma_work own; /* connecting, or disconnecting */
    int failure;   /* UCX's status; once it is set, the connection is of no more use */
};

/* The peer must not move until it is closed. */
void rdma_connect(rdma_peer *p, rdma_worker *w, const char *host, unsigned port);

/* Takes the key to the peer's region, in place of an earlier one that no move is using. An empty
 * one frees that. */
void rdma_use_key(rdma_peer *p, slice key);

/* It is done once the bytes are in place, on whichever side. */
rdma_work rdma_move(rdma_peer *p, bool put, const rdma_region *local, uint64_t remote, size_t size);

/* Cuts the connection, and with it what is under way. */
void rdma_disconnect(rdma_peer *p);

bool rdma_is_done(rdma_peer *p, rdma_work *work);
tw_status rdma_outcome(const rdma_peer *p, tw_error *error);

/* ---- What UCX has chosen ---- */

typedef enum rdma_kind {
    RDMA_TCP, /* or anything that is not known to be better */
    RDMA_SHM,
    RDMA_VERBS,
} rdma_kind;

typedef struct rdma_transport {
    rdma_kind kind;
    char name[64]; /* with its device, as in rc_mlx5/mlx5_0:1 */
    bool is_local; /* the peer can reach this process's memory without a network */
} rdma_transport;

rdma_transport rdma_transport_of(const rdma_peer *p);

/* From the text of ucp_ep_print_info. */
rdma_transport rdma_transport_parse(slice text);
