/* A request's body: its framing, its checksums, and where its bytes go.
 *
 * Terms
 *   document     A body that an operation parses, such as XML. It stays in memory.
 *   aws-chunked  S3's framing inside a body, with signed chunks or a checksum in a trailer.
 *   spool        The segments to which large bodies are written before their commit.
 *
 * The headers say which checksums to compute (payload_begin). The loop then gathers the bytes in
 * a buffer. Whenever an object fills that, a writer strips the framing, adds the bytes to the
 * checksums and writes them to the spool, while the connection waits. payload_finish does the same
 * for the last bytes, and compares the checksums. Only then does the operation run, so nothing is
 * used before all of it is checked. An object that fits its buffer is written by the committer. */
#pragma once

#include "server/http/request.h"

#define SIZE_UNKNOWN UINT64_MAX
#define OBJECT_MAX_BYTES (5 * KIB * GIB)
#define DOCUMENT_MAX_BYTES (8 * MIB)

/* Finds how long the body is. */
s3_code payload_measure(request *r);

/* Reads what the headers say of the body, once the operation is known. */
s3_code payload_begin(request *r);

/* In place of a body, the server itself supplies `size` bytes in `data`, `room` at a time. */
void payload_begin_copy(request *r, uint64_t size, checksum_kind kind);

/* In place of an empty body, `size` bytes come by RDMA, through payload_take on a writer. */
s3_code payload_begin_rdma(request *r, uint64_t size);
s3_code payload_take(request *r, slice bytes);

/* Takes what it has room for off `*bytes`. If some are left, it has named a step that makes room.
 */
s3_code payload_receive(request *r, slice *bytes);

/* Adds last bytes to an object, beyond the size that it was said to have. */
s3_code payload_extend(request *r, slice bytes);

/* The step that empties `data` into the spool. */
s3_code payload_spool(request *r);

/* Whether payload_finish is quick enough for a loop. */
bool payload_is_small(const payload *p);

/* Checks it all. A spooled object is then durable. */
s3_code payload_finish(request *r);

/* Once all of the body is there: finishes it, and goes on to the operation. */
s3_code payload_then_run(request *r);

/* On the committer: gives the object's extents, after writing it if it is in memory. */
s3_code payload_place(request *r, slice *extents);

/* Lets go of what it has in the spool, and frees it unless it was kept. It may wait. */
void payload_release_runs(request *r);

void payload_free(payload *p);
