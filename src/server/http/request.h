/* One request, from its headers to the end of its reply. One thread has it at a time.
 *
 * Its work is a chain of steps. Each runs in one place, sees one state of the catalog, and may
 * name the next. A step on a loop or a reader may be run again, so it starts afresh. */
#pragma once

#include "s3/protocol/sigv4.h"
#include "server/http/codes.h"
#include "server/http/payload.h"
#include "server/state.h"
#include "store/read/stream.h"

#define HEADERS_MAX_BYTES (12 * KIB)
#define REQUEST_ID_DIGITS 16

typedef enum place {
    ON_LOOP, /* and if that would wait, on a reader */
    ON_READER,
    ON_WRITER,
    ON_COMMITTER, /* within a transaction; it must refuse before it changes anything */
    ON_SYNCER,
    ON_MOVER, /* see movers.h */
} place;

typedef s3_code step_fn(request *r);

/* Gives the next bytes of a reply, at least one unless it fails. */
typedef tw_status fill_fn(request *r, char *to, size_t size, size_t *got);

typedef struct reply {
    unsigned status;
    buffer headers; /* names and values, each terminated */
    buffer body;    /* all of it, or with `fill` what is ready of it */
    buffer message; /* of an error, in place of the usual one */
    buffer details; /* more elements for an error's document */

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
    server *server;
    loop *loop;
    struct MHD_Connection *connection; /* NULL once the client has gone */
    char id[REQUEST_ID_DIGITS + 1];
    int64_t started_ns;

    /* What was asked. */
    slice method;
    slice path; /* as sent */
    url name;   /* either part may be empty */
    field *query;
    size_t query_count;
    field *headers; /* in lower case; x-amz- parameters of the query follow those that were sent */
    size_t header_count;
    size_t sent_header_count;
    const struct operation *operation;
    keyring *keys;
    const access_key *key; /* NULL if it is not signed */
    payload payload;
    struct passage *passage; /* or NULL */

    /* Where it stands. */
    enum {
        AT_HEADERS,
        AT_BODY,
        AT_WORK,
        AT_REPLY
    } phase;
    step_fn *next;
    place place;
    uint64_t commit_bytes; /* about how many its step on the committer writes */
    struct {
        step_fn *step;
        size_t metadata, headers, body;
        unsigned status;
    } undo; /* how it stood before that step, which a shared store may need to run again */
    runner *runner;
    bool away;
    request *later; /* in a request_list */
    s3_code code;
    uint64_t charged_bytes;

    /* The operation's own. */
    buffer metadata;
    buffer items;
    void *state;
    void (*free_state)(void *state);

    reply reply;
    tw_error error; /* last, since it is large and needs no clearing */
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

void request_list_add(request_list *list, request *r);

/* Moves all of `from` to the end of `to`. */
void request_list_move(request_list *to, request_list *from);

/* NULL if it is empty. */
request *request_list_take(request_list *list);
