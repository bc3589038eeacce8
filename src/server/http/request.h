/* One request, from its headers to the end of its reply. One thread has it at a time, so it needs
 * no lock. Its work is a chain of steps, which steps.h explains. */
#pragma once

#include "s3/protocol/chunked.h"
#include "server/auth/keys.h"
#include "server/http/service.h"
#include "store/read/reader.h"
#include "store/read/view.h"

#define HEADERS_MAX_BYTES (12 * KIB)
#define REQUEST_ID_DIGITS 16

/* About what a row takes in a segment, beside its key and its metadata. */
#define ROW_BYTES 128

/* What a thread lends to the step that it runs. */
typedef struct step_context {
    reader reader;
    view *view;               /* only a loop's */
    counter *cold_reads;      /* only a loop's */
    transaction *transaction; /* only the committer's */
    catalog *catalog;         /* once the step has asked for it */
} step_context;

/* How requests reach a thread that sleeps in poll: a loop, or an RDMA thread. See steps.h. */
typedef struct mailbox {
    int wake_fd;
    pthread_mutex_t mutex;
    request_list requests; /* under `mutex` */
} mailbox;

/* A checksum that is being computed, and what the client says that it is. */
typedef struct body_sum {
    hasher hasher;
    checksum claimed; /* of CHECKSUM_NONE if it says nothing */
    checksum result;
} body_sum;

/* The body; see payload.h. */
typedef struct payload {
    uint64_t wire_size; /* with any aws-chunked framing */
    uint64_t size;      /* without */
    bool unframed;      /* there is no telling where it ends */
    uint64_t decoded;   /* so far */
    buffer data;
    size_t room;     /* for an object's bytes in `data` */
    spooled spooled; /* its `spool` is NULL unless the bytes go there */
    bool kept;       /* a commit may point at them */

    chunked *chunked; /* NULL for a plain body */
    bool has_trailer;
    bool skips_md5; /* its ETag is only unique */
    body_sum md5;
    body_sum sha256;
    body_sum sum; /* the x-amz-checksum- one */
} payload;

/* Gives the next bytes of a reply, at least one unless it fails. */
typedef tw_status fill_fn(request *r, char *to, size_t size, size_t *got);

typedef struct reply {
    unsigned status;
    buffer headers;  /* names and values, each terminated */
    buffer body;     /* all of it, or with `fill` what is ready of it */
    buffer message;  /* of an error, in place of the usual one */
    buffer details;  /* more elements for an error's document */
    lifetime marker; /* of the delete marker that is an error's cause, if one is */

    /* For objects' bytes. */
    uint64_t length;
    stream stream;
    fill_fn *fill;
    enum {
        BY_COPY,
        BY_ONE_RUN,
        BY_RUNS
    } way;             /* see content.h */
    uint64_t verified; /* of the stream's next run */
    size_t block_bytes;
    uint64_t unfilled;
    size_t body_sent;
} reply;

struct request {
    service *service;
    struct MHD_Connection *connection; /* NULL once the client has gone */
    char id[REQUEST_ID_DIGITS + 1];
    int64_t started_ns;

    /* What was asked. */
    slice method;
    slice path; /* as sent */
    url name;   /* either part may be empty */
    bool bucket_in_host;
    field *query;
    size_t query_bytes; /* of that allocation, which holds the headers and decoded text too */
    size_t query_count;
    field *headers; /* in lower case; x-amz- parameters of the query follow those that were sent */
    size_t header_count;
    size_t sent_header_count;
    const operation *operation;
    keyring *keys;
    const access_key *key; /* NULL if it is not signed */
    payload payload;
    struct form *form;          /* NULL unless it is an upload by form */
    struct rdma_transfer *rdma; /* for rdma/; NULL unless the bytes travel that way */

    /* Where it stands. */
    step_fn *next;
    place place;
    uint64_t commit_bytes; /* about how many its step on the committer writes */
    struct {
        step_fn *step;
        size_t metadata, headers, body;
        unsigned status;
    } undo; /* how it stood before that step, which a shared store may need to run again */
    step_context *context; /* of the step that is running */
    mailbox *loop;         /* for ON_LOOP */
    mailbox *rdma_thread;  /* for ON_RDMA */
    request *later;        /* in a request_list */
    s3_code code;
    uint64_t charged_bytes;

    /* The operation's own. */
    buffer metadata;
    buffer items;
    void *state;
    void (*free_state)(void *state);

    reply reply;
    buffer cors_headers; /* as `reply.headers`, but an error has them too */
    tw_error error;      /* last, since it is large and needs no clearing */
};

/* Takes the method, the path, the query and the headers from the connection. */
s3_code request_parse(request *r, const char *method, const char *path);

/* These give a slice whose data is NULL if there is no such field. */
static inline slice request_header(const request *r, const char *name)
{
    return field_find(r->headers, r->header_count, slice_of(name));
}

static inline slice request_parameter(const request *r, const char *name)
{
    return field_find(r->query, r->query_count, slice_of(name));
}

/* Leaves `*number` if the field is absent. */
s3_code request_number(request *r, slice text, const char *name, uint64_t *number);

static inline bool request_is_head(const request *r)
{
    return slice_is(r->method, "HEAD");
}

static inline s3_code request_then(request *r, place where, step_fn *step)
{
    r->next = step;
    r->place = where;
    return S3_OK;
}

/* Sends the request on to the committer, for a step that describes one object. */
s3_code commit_one(request *r, step_fn *step);

/* Gives an error a message of its own. A macro, so that static analysis sees the code. */
#define refuse(r, code, ...) (reply_message(r, __VA_ARGS__), (s3_code)(code))
void reply_message(request *r, const char *format, ...) PRINTF_LIKE(2);

/* What to answer for a failure of the store, whose message is in `r->error`. */
s3_code request_failed(request *r, tw_status status);

/* Returns from a step's function unless the call, which passes `&r->error`, gives TW_OK. */
#define STORE(call)                                                                                \
    do {                                                                                           \
        tw_status stored = (call);                                                                 \
        if (stored != TW_OK) {                                                                     \
            s3_code failed = request_failed(r, stored);                                            \
            return failed == S3_OK ? S3_InternalError : failed;                                    \
        }                                                                                          \
    } while (0)

/* The catalog as this step sees it. */
s3_code request_catalog(request *r, catalog **c);

/* All requests share a budget for buffers. As it runs out they get smaller ones, and go on. */
size_t request_allowance(const request *r, uint64_t wanted);

/* Counts memory against the budget until the request ends. False if that is far overdrawn. */
bool request_charge(request *r, uint64_t bytes);
