/* Running a request's steps, each on its kind of thread. */
#pragma once

#include "server/http/request.h"

/* Runs the next step here. Afterwards `r->next` is what remains, and NULL after a failure. */
void step_run(request *r, runner *with);

/* On the request's loop: runs the steps that belong there. False if it has handed the request on,
 * and then the loop must not touch it until it returns. */
bool steps_advance(request *r);

/* On another thread: hands the request to its next step's place, or back to its loop. */
void steps_hand_on(request *r);

tw_status pool_start(pool *p, server *s, unsigned threads, void *(*work)(void *), tw_error *error);

/* What readers and writers run. */
void *pool_work(void *argument);

void pool_submit(pool *p, request_list *requests);

/* Makes a thread look at the server's state. */
void pool_wake(pool *p);

/* Waits for the threads, which first finish what is queued. */
void pool_stop(pool *p);

/* What the committer runs: all steps that wait, in one transaction, again and again. */
void *committer_work(void *argument);
