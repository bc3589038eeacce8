/* The table of paths. A path makes spans of files addressable by the processor at the destination:
 * a job submits the spans one by one, and the lane has the path finish them before each gather.
 * Each path is a file in paths/, and setup.c lists them. */
#pragma once

#include "transfer/engine.h"

/* Ranges are cut at the multiples of this in their file, so no part crosses a chunk's edge and
 * every part fits a slot. */
#define PART_BYTES MIB

typedef struct part {
    uint64_t offset;
    uint32_t file;
    uint32_t size;
    uint32_t range;
} part;

typedef struct open_file {
    uint32_t file;
    uint32_t range; /* one of its ranges, to name in an error */
    int fd;
    bool direct; /* reads go around the page cache */
    bool hot;    /* its bytes are in the page cache, and go to a GPU only once */

    /* Set by a path that registers files. */
    void *handle;
    void (*close_handle)(void *handle);
} open_file;

/* Parts of one file that lie close enough to be fetched as one. */
typedef struct span {
    open_file *file; /* NULL if the bytes come from a remote source */
    uint64_t offset;
    uint64_t size;
    const part *parts;
    size_t part_count;
    uint32_t last_range; /* the one that reaches furthest */

    /* Set by `submit`. */
    uint64_t address; /* where the bytes will be at the next gather */
    counter counted;  /* it starts as the path's own counter */
} span;

typedef struct s3_client s3_client;
typedef struct portion portion;
typedef struct s3_part s3_part;
typedef tw_status job_fn(lane *l, tw_error *error);

/* Each lane keeps `state_bytes` for the path, which start as zeros. The calling thread has entered
 * the GPU, if there is one. */
struct path_ops {
    const char *name;
    tw_path id;
    counter counter;
    size_t state_bytes;

    /* Capabilities. A path that needs neither files nor a server is its device's general path. */
    bool to_gpu;
    bool to_host;
    bool needs_files;     /* local ones, and it may refuse some of them with TW_UNSUPPORTED */
    bool needs_server;    /* it has its own connection to a Tensorwell server */
    bool needs_start;     /* it uses a library that is slow to start */
    bool registers_files; /* it needs them to have names, and goes around the page cache */
    bool keeps_chunks;    /* its device can read the chunks that a route keeps mapped */
    bool reads_in_gather; /* a file's bytes are not read until the gather runs */
    bool writes;

    /* Reading. `submit` may flush the lane first. */
    uint64_t gap_bytes; /* fetching this much that nobody wants beats a second fetch */
    uint64_t (*span_bytes)(const engine *e, const open_file *f);
    tw_status (*submit)(lane *l, void *state, span *s, tw_error *error);
    tw_status (*finish)(lane *l, void *state, tw_error *error); /* NULL if `submit` does it all */
    void (*release)(lane *l, void *state);                      /* forgets all that was submitted */
    void (*close)(void *state);

    /* If it needs files: whether `auto` should take it for a file that starts with this span. */
    bool (*suits_file)(const engine *e, const span *first);

    /* If it needs a server. `run_job` sets the lane's `remote_path`, and calls `run` once or more.
     * `upload` leaves `*sent` false for HTTP to take the part. */
    bool (*suits_server)(const s3_client *client, uint64_t bytes);
    tw_status (*run_job)(lane *l, void *state, job_fn *run, tw_error *error);
    tw_status (*upload)(void *state, const s3_part *p, bool *sent, tw_error *error);

    /* If it needs a start. `auto` starts it only if it is likely to work on this machine. */
    bool (*is_likely)(void);
    tw_status (*start)(tw_error *error);

    /* If it registers files. */
    tw_status (*register_file)(open_file *f, tw_error *error);

    /* If it writes, and needs no server. */
    tw_status (*write)(void *state, const portion *p, const open_file *f, uint64_t offset,
                       tw_error *error);
};

/* setup.c. NULL for TW_PATH_AUTO, or a number that is no path's. */
const path_ops *path_find(tw_path id);
