/* Runs a request's steps, each on its kind of thread.
 *
 * Terms
 *   step       A function that does one part of a request's work, with one state of the catalog.
 *   loop       A network thread, one for each core. It never waits for the disk.
 *   reader     A thread that may wait: for bytes that are not in memory, or for a listing.
 *   writer     A thread for large bodies, for copies, and for parsing documents.
 *   committer  The one thread that makes requests' changes to the catalog.
 *   syncer     The one thread that fetches other nodes' changes to a shared store.
 *
 * A request starts on the loop that has its connection. A step may name the next one and its
 * place, with request_then, and the thread that ran it then hands the request to that place. When
 * no step remains, or one fails, the request returns to its loop, which sends the reply.
 *
 * A step may be run again, so it must start afresh. That happens on a reader if it would have
 * waited on a loop, and on the same thread if compaction has moved the bytes that it wanted. */
#pragma once

#include "server/http/request.h"

/* Runs the next step here. Afterwards `r->next` is what remains, and NULL after a failure. */
void step_run(request *r, step_context *with);

/* Hands the request to its next step's place, or back to its loop. Do not touch it afterwards. */
void steps_hand_on(request *r);

void request_list_add(request_list *list, request *r);

/* Moves all of `from` to the end of `to`. */
void request_list_move(request_list *to, request_list *from);

/* NULL if it is empty. */
request *request_list_take(request_list *list);

/* False, with errno, if it fails. Close `wake_fd` at the end. */
bool mailbox_open(mailbox *m);

/* Any thread may call these two. */
void mailbox_post(mailbox *m, request *r);
void mailbox_wake(mailbox *m);

/* Its own thread takes all that has come. It waits for more, or for `other_fd` to be readable. */
void mailbox_take(mailbox *m, request_list *to);
void mailbox_wait(mailbox *m, int other_fd, int timeout_ms);

tw_status pool_start(pool *p, service *s, unsigned threads, void *(*work)(void *), tw_error *error);

/* What readers and writers run. */
void *pool_work(void *argument);

void pool_submit(pool *p, request_list *requests);

/* Makes a thread look at the server's state. */
void pool_wake(pool *p);

/* Waits for the threads, which first finish what is queued. */
void pool_stop(pool *p);

/* What the committer runs: all steps that wait, in one transaction, again and again. */
void *committer_work(void *argument);
