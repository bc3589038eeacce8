/* The requests whose bytes move by RDMA, a buffer at a time, and the one that gets a token. */
#pragma once

#include "server/http/request.h"

step_fn connect_rdma, receive_by_rdma;

/* Ends a step that has filled the reply's stream. */
s3_code send_by_rdma(request *r);
