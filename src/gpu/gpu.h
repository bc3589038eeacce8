/* A GPU, its memory, streams and events. Addresses that a GPU uses are uint64_t. */
#pragma once

#include "base/base.h"
#include "base/error.h"

#define GPUS_MAX 64

typedef struct gpu gpu;

/* Of "cuda" or "cuda:N". */
tw_status gpu_parse_device(const char *device, long *ordinal, tw_error *error);

/* Gives NULL for "cpu" or NULL. A GPU uses its primary context, as PyTorch does, and stays open
 * for the life of the process. */
tw_status gpu_open(const char *device, const gpu **opened, tw_error *error);

int gpu_ordinal(const gpu *g);

/* Moves a thread of the library's own, for good, to the cores of the GPU's NUMA node. It accepts
 * NULL. */
void gpu_move_near(const gpu *g);

/* What follows needs the calling thread to be between these two. Both accept NULL. */
void gpu_enter(const gpu *g);
void gpu_leave(const gpu *g);

tw_status gpu_allocate(uint64_t size, uint64_t *address, tw_error *error);
void gpu_free(uint64_t address);
tw_status gpu_copy_to_host(void *to, uint64_t from, size_t size, tw_error *error);

/* From memory that is not pinned, which may change as soon as this returns. */
tw_status gpu_copy_to_device(uint64_t to, const void *from, size_t size, void *stream,
                             tw_error *error);

/* These two only queue the copy. `to` is pinned in the first. */
tw_status gpu_queue_copy_to_host(void *to, uint64_t from, size_t size, void *stream,
                                 tw_error *error);
tw_status gpu_queue_copy(uint64_t to, uint64_t from, size_t size, void *stream, tw_error *error);

/* Pins a read-only mapping where it is. TW_UNSUPPORTED if the driver will not. */
tw_status gpu_pin(void *memory, size_t size, uint64_t *address, tw_error *error);
void gpu_unpin(void *memory);

/* Host memory that the GPU reads and writes too; without a GPU, just host memory. */
typedef struct shared_memory {
    char *host;
    uint64_t address;
    size_t size;
} shared_memory;

tw_status shared_allocate(const gpu *g, size_t size, shared_memory *memory, tw_error *error);
void shared_free(const gpu *g, shared_memory *memory);

/* Sets the `address` of another library's host memory. `*pinned` asks for gpu_unpin, unless that
 * library had pinned it. */
tw_status gpu_share(shared_memory *memory, bool *pinned, tw_error *error);

/* Whether a network card can reach its memory, through dma-buf or nvidia-peermem. */
bool gpu_allows_rdma(const gpu *g);

/* A stream that neither waits for the default stream nor queues behind a training step. */
tw_status gpu_stream_open(void **stream, tw_error *error);
void gpu_stream_close(void *stream);
bool gpu_stream_is_busy(void *stream);

/* Sleeps until the stream is idle. */
tw_status gpu_stream_wait(void *stream, tw_error *error);

/* Waits for the work that a user's stream holds now. It spins, and so returns at once after it. */
tw_status gpu_stream_sync(void *stream, tw_error *error);

/* Creates `*event` if it is NULL. */
tw_status gpu_event_record(void **event, void *stream, tw_error *error);
tw_status gpu_event_poll(void *event, bool *done, tw_error *error);
void gpu_event_close(void *event);

/* For timing by the GPU's clock. Both events must be done before they are compared. */
tw_status gpu_event_record_time(void **event, void *stream, tw_error *error);
tw_status gpu_event_seconds(void *first, void *second, double *seconds, tw_error *error);

/* Sleeps between two polls, longer the longer the wait has lasted. The driver's own waits spin on
 * a core, which the training process needs. */
void gpu_pause(int64_t waiting_since_ns);
