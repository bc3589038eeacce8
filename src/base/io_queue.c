#include "base/io_queue.h"

#include "base/clock.h"
#include "base/io.h"

#include <errno.h>
#include <liburing.h>
#include <stdlib.h>

#define QUEUE_DEPTH 128

struct io_queue {
    struct io_uring ring;
    bool broken; /* the kernel refused a submission, so pread does the work */
};

io_queue *io_queue_open(void)
{
    io_queue *queue = calloc(1, sizeof *queue);
    if (queue && io_uring_queue_init(QUEUE_DEPTH, &queue->ring, 0) < 0) {
        free(queue);
        return NULL;
    }
    return queue;
}

void io_queue_close(io_queue *queue)
{
    if (queue) {
        io_uring_queue_exit(&queue->ring);
        free(queue);
    }
}

/* Reads with pread what `done` bytes of a request leave. */
static void finish(io_request *request, size_t done)
{
    size_t got = 0;
    int code = 0;
    if (done < request->needed) {
        code = io_read(request->fd, request->data + done, request->size - done,
                       request->offset + done, &got);
    }
    /* A direct read that stops at the end of the file leaves an offset that the next refuses. */
    bool at_end = code == 0 || (code == EINVAL && (done + got) % DIRECT_ALIGN != 0);
    request->code = done + got >= request->needed ? 0 : at_end ? ENODATA : code;
}

static unsigned reap(struct io_uring *ring)
{
    unsigned count = 0;
    for (struct io_uring_cqe *event = NULL; io_uring_peek_cqe(ring, &event) == 0; count++) {
        /* A read that failed or fell short is tried once more, by pread. */
        finish(io_uring_cqe_get_data(event), (size_t)MAX(event->res, 0));
        io_uring_cqe_seen(ring, event);
    }
    return count;
}

/* Returns how many of the requests it has finished: all, unless the ring breaks. */
static size_t read_through_ring(io_queue *queue, io_request *requests, size_t count)
{
    struct io_uring *ring = &queue->ring;
    size_t queued = 0;
    size_t done = 0;
    while (done < count) {
        for (; queued < count && queued - done < QUEUE_DEPTH; queued++) {
            io_request *request = &requests[queued];
            struct io_uring_sqe *entry = io_uring_get_sqe(ring);
            io_uring_prep_read(entry, request->fd, request->data, request->size, request->offset);
            io_uring_sqe_set_data(entry, request);
        }
        unsigned wanted = queued < count ? QUEUE_DEPTH / 4 : (unsigned)(queued - done);
        int result = io_uring_submit_and_wait(ring, wanted);
        if (result < 0 && result != -EINTR) {
            /* The kernel may still write into the buffers of the reads that it took. */
            queue->broken = true;
            size_t submitted = queued - io_uring_sq_ready(ring);
            while ((done += reap(ring)) < submitted) {
                sleep_ns(NS_PER_MS);
            }
            break;
        }
        done += reap(ring);
    }
    return done;
}

void io_queue_read(io_queue *queue, io_request *requests, size_t count)
{
    bool use_ring = queue && !queue->broken && count > 1;
    for (size_t i = use_ring ? read_through_ring(queue, requests, count) : 0; i < count; i++) {
        finish(&requests[i], 0);
    }
}
