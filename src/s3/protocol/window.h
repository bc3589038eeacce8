/* What Tensorwell's client and server say to each other about RDMA. docs/guides/rdma.md has the
 * exchange.
 *
 * A window is registered memory of the client's. A request names a part of it, and moves its bytes
 * through that, from its start on. */
#pragma once

#include "base/buffer.h"

#define RDMA_VERSION 1
#define RDMA_VERSION_TEXT "1"
#define RDMA_OFFER_HEADER "x-tensorwell-rdma"
#define RDMA_PARAMETER "rdma"
#define WINDOW_REQUESTS_MAX 8 /* at once, on one connection */

typedef struct window_name {
    uint64_t token;
    uint64_t address;
    uint64_t size; /* all that a read may fill, or what a write takes */
    slice key;     /* UCX's */
} window_name;

/* As the parameter's value: the numbers, little-endian, and the key, all in hexadecimal. */
void window_name_encode(const window_name *name, buffer *text);

/* The key points into `bytes`. */
bool window_name_decode(slice text, buffer *bytes, window_name *name);
