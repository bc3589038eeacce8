/* Sending objects' bytes. None goes out before it is verified, and a loop waits for none.
 *
 * A small reply is read and verified in memory, and goes out with its headers. A larger one goes a
 * buffer at a time. One that lies in a single run of a segment is verified in the page cache, and
 * the kernel sends it from there. */
#pragma once

#include "server/request.h"

/* Ends a step: sends the `length` bytes that `fill` will give, or if that is NULL the stream's. */
s3_code content_begin(request *r, uint64_t length, fill_fn *fill);

/* On the loop: gives the next bytes. If it gives none, it has named a step that fetches them. */
size_t content_take(request *r, char *to, size_t size);
