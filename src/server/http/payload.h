/* A request's body: its framing, its checksums, and where its bytes go.
 *
 * A document, or an object that fits its buffer, is checked at its end and stays in memory. A
 * larger object goes to the spool a buffer at a time. Either way nothing is used before all is
 * checked. */
#pragma once

#include "s3/protocol/chunked.h"
#include "server/http/codes.h"
#include "store/write/spool.h"

#define SIZE_UNKNOWN UINT64_MAX
#define OBJECT_MAX_BYTES (5 * KIB * GIB)
#define DOCUMENT_MAX_BYTES (8 * MIB)

typedef struct request request;

/* A checksum that is being computed, and what the client says that it is. */
typedef struct tally {
    hasher hasher;
    checksum claimed; /* of CHECKSUM_NONE if it says nothing */
    checksum result;
} tally;

typedef struct payload {
    uint64_t wire_size; /* with any aws-chunked framing */
    uint64_t size;      /* without */
    bool unframed;      /* there is no telling where it ends */
    uint64_t decoded;   /* so far */
    uint64_t drained;   /* after a refusal */
    buffer data;
    size_t room;     /* for an object's bytes in `data` */
    spooled spooled; /* its `spool` is NULL unless the bytes go there */
    bool kept;       /* a commit may point at them */

    chunked *chunked; /* NULL for a plain body */
    bool has_trailer;
    bool skips_md5; /* its ETag is only unique */
    tally md5;
    tally sha256;
    tally sum; /* the x-amz-checksum- one */
} payload;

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

/* The step that empties `data` into the spool. */
s3_code payload_spool(request *r);

/* Whether payload_finish is quick enough for a loop. */
bool payload_is_small(const payload *p);

/* Checks it all. A spooled object is then durable. */
s3_code payload_finish(request *r);

/* On the committer: gives the object's extents, after writing it if it is in memory. */
s3_code payload_place(request *r, slice *extents);

/* Lets go of what it has in the spool, and frees it unless it was kept. It may wait. */
void payload_release_runs(request *r);

void payload_free(payload *p);
