/* One thread's connections to S3. It keeps many calls in flight, and tries each again until it
 * succeeds or cannot. Besides its own interrupter, it heeds the thread's: see base/interrupt.h. */
#pragma once

#include "s3/client/call.h"

typedef struct s3_session s3_session;

tw_status session_open(s3_client *client, unsigned connections, interrupter stop,
                       s3_session **opened, tw_error *error);

/* In the child of a fork, it leaves the parent's session alone. */
void session_close(s3_session *s);

s3_client *session_client(const s3_session *s);

/* How many connections each of some sessions may have, within the limit on open files. */
unsigned session_share(unsigned sessions);

/* Gets a call's outcome, with the message of a failure in `error`. Calls end in any order. */
typedef tw_status s3_finish_fn(void *context, s3_call *c, tw_status outcome, tw_error *error);

typedef struct s3_work {
    size_t count;

    /* Fills in the request of call `c->number`. Only session_send leaves it NULL. */
    tw_status (*prepare)(void *context, s3_call *c, tw_error *error);

    s3_finish_fn *finish;
    void *context;
    event_source events;
} s3_work;

/* Stops at the first failure that a function returns, and leaves no call in flight. */
tw_status session_run(s3_session *s, const s3_work *work, tw_error *error);

/* A single call: begin it, fill in the rest of its request, and send it. */
s3_call *session_begin(s3_session *s, call_kind kind, slice key);
tw_status session_send(s3_session *s, s3_finish_fn *finish, void *context, tw_error *error);
