/* Many reads in flight from one thread: io_uring, or plain pread where a container forbids it. */
#pragma once

#include "base/base.h"

typedef struct io_request {
    int fd;
    int code;        /* out: 0 or an errno value; ENODATA if the file ends before `needed` */
    uint32_t size;   /* to ask for: a direct read may reach past the end of the file */
    uint32_t needed; /* at most `size` */
    uint64_t offset;
    char *data;
} io_request;

typedef struct io_queue io_queue;

/* NULL where io_uring cannot be had; io_queue_read accepts that. */
io_queue *io_queue_open(void);
void io_queue_close(io_queue *queue);

/* Returns once every request has its `code`, with no read in flight. */
void io_queue_read(io_queue *queue, io_request *requests, size_t count);
