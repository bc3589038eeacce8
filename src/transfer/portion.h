/* The bytes of an object that is to be written, as they lie in host and GPU memory. */
#pragma once

#include "s3/client/change.h"
#include "transfer/route.h"

/* Starts as zeros. Free `runs` afterwards. */
typedef struct outgoing {
    buffer runs;
    uint64_t size;
    uint64_t gpu_bytes;
} outgoing;

void outgoing_add(outgoing *o, const void *memory, uint64_t size, bool on_gpu);

/* At most a slot of the bytes, for a lane whose thread has entered the GPU. */
struct portion {
    engine *engine;
    unsigned lane;
    const outgoing *from;
    uint64_t start;
    uint64_t size;
    uint32_t *sums; /* NULL, or for the checksum of each block from `start` on */

    /* If it has memory, this stands in for the slot, and the portion may be as large. */
    shared_memory room;
};

/* Where they are, if they lie together in host memory, aligned for direct I/O. Otherwise NULL. */
const char *portion_in_place(const portion *p);

/* Gathers them at an address on the GPU, or if that is 0 in the lane's slot. */
tw_status portion_pack(const portion *p, uint64_t target, tw_error *error);

/* One part of an upload, or all of an object that has only one. */
struct s3_part {
    portion bytes;
    s3_session *session;
    s3_upload *upload;
    size_t number;
    server_plan *plan;
    uint64_t window_bytes;
};

static inline tw_status s3_part_put(const s3_part *p, s3_bytes bytes, tw_error *error)
{
    return p->upload->part_count > 1 ? upload_part(p->session, p->upload, p->number, bytes, error)
                                     : s3_put(p->session, p->upload->key, bytes, error);
}
