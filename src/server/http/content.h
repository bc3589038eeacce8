/* Sending objects' bytes. None goes out before it is verified, and a loop waits for none.
 *
 * BY_COPY     They are read and verified in a buffer. A small reply goes out with its headers.
 * BY_ONE_RUN  They are verified in the page cache, and libmicrohttpd has the kernel send them.
 * BY_RUNS     The same, a few MiB at a time. libmicrohttpd can send only one range of one file, so
 *             here we call sendfile, and it is told no length. It then closes the connection at the
 *             end, which only a long reply makes up for. A run that a shared store's cache has no
 *             room for is sent from a buffer. */
#pragma once

#include "server/http/request.h"

/* Ends a step: sends the `length` bytes that `fill` will give, or if that is NULL the stream's. */
s3_code content_begin(request *r, uint64_t length, fill_fn *fill);

/* In a loop's context: gives the next bytes for libmicrohttpd to send. If it gives none, it has
 * named a step that fetches them, or there are no more. */
size_t content_take(request *r, char *to, size_t size);
