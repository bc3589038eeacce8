/* UCX's functions, and what the files of this folder share. */
#pragma once

#include "base/library.h"
#include "rdma/rdma.h"

#include <ucp/api/ucp.h>

// clang-format off
#define UCX_FUNCTIONS(X)                                                                           \
    X(ucp_config_modify) X(ucp_config_read) X(ucp_config_release) X(ucp_conn_request_query)        \
    X(ucp_context_query) X(ucp_ep_close_nbx) X(ucp_ep_create) X(ucp_ep_flush_nbx)                  \
    X(ucp_ep_print_info) X(ucp_ep_rkey_unpack) X(ucp_get_nbx) X(ucp_get_version)                   \
    X(ucp_init_version) X(ucp_listener_create) X(ucp_listener_destroy) X(ucp_listener_query)       \
    X(ucp_listener_reject) X(ucp_mem_map) X(ucp_mem_query) X(ucp_mem_unmap) X(ucp_put_nbx)         \
    X(ucp_request_check_status) X(ucp_request_free) X(ucp_rkey_buffer_release) X(ucp_rkey_destroy) \
    X(ucp_rkey_pack) X(ucp_worker_arm) X(ucp_worker_create) X(ucp_worker_destroy)                  \
    X(ucp_worker_get_efd) X(ucp_worker_progress) X(ucs_status_string)
// clang-format on

typedef struct ucx_functions {
    UCX_FUNCTIONS(LIBRARY_FIELD)
} ucx_functions;

/* Filled in once a domain has opened. */
extern ucx_functions ucx;

struct rdma_domain {
    ucp_context_h context;
    bool reaches_gpu;
    char devices[1024];
    rdma_domain *next;
};

/* TW_IO unless it is UCS_OK. The message has what UCX last logged on this thread. */
tw_status ucx_check(ucs_status_t status, const char *action, tw_error *error);
