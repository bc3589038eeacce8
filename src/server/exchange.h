/* Takes requests through libmicrohttpd's calls, which all come on the loop.
 *
 * libmicrohttpd calls exchange_handle after the headers, for each piece of the body, and then
 * until it is given a response. The first call parses, authenticates and admits the request, and
 * the first one after the body starts its operation. While another thread has the request, it is
 * "away" and its connection is suspended. When it is back, libmicrohttpd repeats the call. */
#pragma once

#include "server/admin/access_log.h"
#include "server/http/authenticate.h"

#include <microhttpd.h>

/* One loop's requests, and what they share. Other threads change only `returned`. */
typedef struct dispatcher {
    service *service;
    access_log *log;
    loop_counters *counters;
    mailbox returned;
    view view;
    step_context context;
    authenticator authenticator;
    uint64_t next_id;
    request *spares; /* that have ended, and whose memory the next ones take */
    unsigned spare_count;
    unsigned active;        /* requests */
    unsigned away;          /* of those */
    unsigned finished;      /* requests whose work the loop did itself, in this turn */
    request_list to_commit; /* at the end of this turn */
} dispatcher;

/* Set the first three fields. Close it even if this fails. */
tw_status dispatcher_open(dispatcher *d, tw_error *error);
void dispatcher_close(dispatcher *d);

/* Before and after each run of libmicrohttpd. The first takes back the requests that returned. */
void dispatcher_begin_turn(dispatcher *d);
void dispatcher_end_turn(dispatcher *d);

/* libmicrohttpd's callbacks. Their context is the dispatcher. */
enum MHD_Result exchange_handle(void *context, struct MHD_Connection *connection, const char *path,
                                const char *method, const char *version, const char *data,
                                size_t *size, void **state);
void exchange_end(void *context, struct MHD_Connection *connection, void **state,
                  enum MHD_RequestTerminationCode why);

/* Frees all that a request holds. */
void request_close(request *r);
