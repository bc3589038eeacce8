/* Workers, and their connections. */
#include "rdma/ucx.h"

#include <netdb.h>

#define PROGRESS_TURNS 64

/* ucp_ep_rkey_unpack takes no size. The longest key that its fields can describe fits in this. */
#define KEY_ROOM_BYTES (32 * KIB)

/* Among a work's requests. */
enum {
    ACTING,
    FLUSHING
};

tw_status rdma_worker_open(rdma_worker *w, rdma_domain *d, uint64_t token, tw_error *error)
{
    ucp_worker_params_t params = {
        .field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE | UCP_WORKER_PARAM_FIELD_CLIENT_ID,
        .thread_mode = UCS_THREAD_MODE_SERIALIZED,
        .client_id = token,
    };
    ucp_worker_h handle = NULL;
    TRY(ucx_check(ucx.ucp_worker_create(d->context, &params, &handle), "start a worker", error));
    w->handle = handle;
    return ucx_check(ucx.ucp_worker_get_efd(handle, &w->fd), "wait for events", error);
}

void rdma_worker_close(rdma_worker *w)
{
    if (w->listener) {
        ucx.ucp_listener_destroy(w->listener);
    }
    if (w->handle) {
        ucx.ucp_worker_destroy(w->handle);
    }
    *w = (rdma_worker){0};
}

bool rdma_progress(rdma_worker *w)
{
    int turns = 0;
    while (turns < PROGRESS_TURNS && ucx.ucp_worker_progress(w->handle) > 0) {
        turns++;
    }
    return turns == 0 && ucx.ucp_worker_arm(w->handle) == UCS_OK;
}

static void note_failure(void *context, ucp_ep_h endpoint, ucs_status_t status)
{
    rdma_peer *p = context;
    p->failure = p->failure ? p->failure : status;
}

static void *await(rdma_peer *p, ucs_status_ptr_t request)
{
    if (UCS_PTR_IS_ERR(request)) {
        note_failure(p, NULL, UCS_PTR_STATUS(request));
        return NULL;
    }
    return request;
}

static void *flush(rdma_peer *p)
{
    return p->failure ? NULL
                      : await(p, ucx.ucp_ep_flush_nbx(p->endpoint, &(ucp_request_param_t){0}));
}

/* The flush ends once both sides have settled on their transports. */
static void open_endpoint(rdma_peer *p, rdma_worker *w, ucp_ep_params_t params)
{
    params.field_mask |= UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER;
    params.err_mode = UCP_ERR_HANDLING_MODE_PEER;
    params.err_handler = (ucp_err_handler_t){note_failure, p};
    ucp_ep_h endpoint = NULL;
    note_failure(p, NULL, ucx.ucp_ep_create(w->handle, &params, &endpoint));
    p->endpoint = endpoint;
    p->own.requests[FLUSHING] = flush(p);
}

static struct addrinfo *resolve(const char *host, unsigned port)
{
    char service[16];
    snprintf(service, sizeof service, "%u", port);
    struct addrinfo hints = {.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV};
    struct addrinfo *found = NULL;
    return getaddrinfo(host, service, &hints, &found) == 0 ? found : NULL;
}

void rdma_connect(rdma_peer *p, rdma_worker *w, const char *host, unsigned port)
{
    struct addrinfo *address = resolve(host, port);
    *p = (rdma_peer){.failure = address ? UCS_OK : UCS_ERR_INVALID_ADDR};
    if (address) {
        ucp_ep_params_t params = {
            .field_mask = UCP_EP_PARAM_FIELD_FLAGS | UCP_EP_PARAM_FIELD_SOCK_ADDR,
            .flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER | UCP_EP_PARAMS_FLAGS_SEND_CLIENT_ID,
            .sockaddr = {address->ai_addr, address->ai_addrlen},
        };
        open_endpoint(p, w, params);
        freeaddrinfo(address);
    }
}

static void accept_connection(ucp_conn_request_h request, void *context)
{
    rdma_worker *w = context;
    ucp_conn_request_attr_t facts = {.field_mask = UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ID};
    rdma_peer *p = ucx.ucp_conn_request_query(request, &facts) == UCS_OK
                       ? w->admit(w->context, facts.client_id)
                       : NULL;
    if (p) {
        open_endpoint(p, w,
                      (ucp_ep_params_t){.field_mask = UCP_EP_PARAM_FIELD_CONN_REQUEST,
                                        .conn_request = request});
    } else {
        ucx.ucp_listener_reject(w->listener, request);
    }
}

tw_status rdma_listen(rdma_worker *w, const char *host, unsigned *port, tw_error *error)
{
    struct addrinfo *address = resolve(host, 0);
    if (!address) {
        return ucx_check(UCS_ERR_INVALID_ADDR, "listen", error);
    }
    ucp_listener_params_t params = {
        .field_mask = UCP_LISTENER_PARAM_FIELD_SOCK_ADDR | UCP_LISTENER_PARAM_FIELD_CONN_HANDLER,
        .sockaddr = {address->ai_addr, address->ai_addrlen},
        .conn_handler = {accept_connection, w},
    };
    ucp_listener_h listener = NULL;
    ucs_status_t status = ucx.ucp_listener_create(w->handle, &params, &listener);
    freeaddrinfo(address);
    TRY(ucx_check(status, "listen", error));
    w->listener = listener;
    ucp_listener_attr_t facts = {.field_mask = UCP_LISTENER_ATTR_FIELD_SOCKADDR};
    TRY(ucx_check(ucx.ucp_listener_query(listener, &facts), "listen", error));
    /* It lies at the same place for IPv6. */
    *port = ntohs(((const struct sockaddr_in *)&facts.sockaddr)->sin_port);
    return TW_OK;
}

void rdma_use_key(rdma_peer *p, slice key)
{
    if (p->key) {
        ucx.ucp_rkey_destroy(p->key);
    }
    char padded[KEY_ROOM_BYTES] = "";
    memcpy(padded, key.data, MIN(key.size, RDMA_KEY_MAX_BYTES));
    ucp_rkey_h unpacked = NULL;
    if (!p->failure && key.size > 0) {
        note_failure(p, NULL, ucx.ucp_ep_rkey_unpack(p->endpoint, padded, &unpacked));
    }
    p->key = unpacked;
}

rdma_work rdma_move(rdma_peer *p, bool put, const rdma_region *local, uint64_t remote, size_t size)
{
    ucp_request_param_t params = {
        .op_attr_mask = UCP_OP_ATTR_FIELD_MEMH | UCP_OP_ATTR_FIELD_MEMORY_TYPE,
        .memory_type = UCS_MEMORY_TYPE_HOST,
        .memh = local->handle,
    };
    void *bytes = pointer_to(local->address);
    rdma_work work = {0};
    if (!p->failure && put) {
        work.requests[ACTING] =
            await(p, ucx.ucp_put_nbx(p->endpoint, bytes, size, remote, p->key, &params));
        work.requests[FLUSHING] = flush(p);
    } else if (!p->failure) {
        work.requests[ACTING] =
            await(p, ucx.ucp_get_nbx(p->endpoint, bytes, size, remote, p->key, &params));
    }
    return work;
}

void rdma_disconnect(rdma_peer *p)
{
    ucp_request_param_t params = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                  .flags = UCP_EP_CLOSE_FLAG_FORCE};
    note_failure(p, NULL, UCS_ERR_TIMED_OUT);
    if (p->endpoint) {
        p->own.requests[ACTING] = await(p, ucx.ucp_ep_close_nbx(p->endpoint, &params));
    }
    p->endpoint = NULL;
}

bool rdma_is_done(rdma_peer *p, rdma_work *work)
{
    bool done = true;
    for (void **r = work->requests; r < work->requests + COUNT_OF(work->requests); r++) {
        ucs_status_t status = *r ? ucx.ucp_request_check_status(*r) : UCS_INPROGRESS;
        if (status != UCS_INPROGRESS) {
            note_failure(p, NULL, status);
            ucx.ucp_request_free(*r);
            *r = NULL;
        }
        done &= !*r;
    }
    return done;
}

tw_status rdma_outcome(const rdma_peer *p, tw_error *error)
{
    return ucx_check((ucs_status_t)p->failure, "reach its peer", error);
}
