/* The bytes of an object that is to be written, as they lie in host and GPU memory. */
#pragma once

#include "s3/client/client.h"
#include "transfer/transfer.h"

/* Starts as zeros. Free `runs` afterwards. */
typedef struct outgoing {
    buffer runs;
    uint64_t size;
    uint64_t gpu_bytes;
} outgoing;

void outgoing_add(outgoing *o, const void *memory, uint64_t size, bool on_gpu);

/* write.c. As tw_write. */
tw_status transfer_write(tw_transfer *t, const char *address, const outgoing *from,
                         tw_error *error);

/* upload.c */
tw_status upload(engine *e, s3_client *client, slice key, const outgoing *from, tw_error *error);

/* At most a slot of the bytes, for a lane whose thread has entered the GPU. */
typedef struct portion {
    engine *engine;
    unsigned lane;
    const outgoing *from;
    uint64_t start;
    uint64_t size;
    uint32_t *sums; /* NULL, or for the checksum of each block from `start` on */

    /* If it has memory, this stands in for the slot, and the portion may be as large. */
    shared_memory room;
} portion;

/* Where they are, if they lie together in host memory, aligned for direct I/O. Otherwise NULL. */
const char *portion_in_place(const portion *p);

/* Gathers them at an address on the GPU, or if that is 0 in the lane's slot. */
tw_status portion_pack(const portion *p, uint64_t target, tw_error *error);
