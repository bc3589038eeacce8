#include "server/http/steps.h"

#include "base/threads.h"
#include "server/http/loop.h"
#include "server/rdma/workers.h"

#include <microhttpd.h>

/* Compaction moves an object once. A segment that stays missing is damage. */
#define ATTEMPTS 3

static s3_code attempt(request *r, step_fn *step, runner *with)
{
    r->next = NULL;
    r->runner = with;
    r->error.status = TW_OK;
    with->catalog = with->transaction ? with->transaction->catalog : NULL;
    s3_code code = step(r);
    if (with->catalog && !with->view && !with->transaction) {
        store_end(r->server->store, with->catalog, TW_OK, NULL);
    }
    return code;
}

void step_run(request *r, runner *with)
{
    step_fn *step = r->next;
    r->code = S3_MOVED;
    for (int i = 0; i < ATTEMPTS && r->code == S3_MOVED; i++) {
        r->code = attempt(r, step, with);
    }
    if (r->code == S3_MOVED) {
        r->code = request_failed(r, r->error.status = TW_CORRUPT);
    }
    if (r->code == S3_WOULD_WAIT) {
        metrics_add(&r->loop->metrics.waits, 1);
        r->code = request_then(r, ON_READER, step);
    }
    if (r->code != S3_OK) {
        r->next = NULL;
    }
}

static void submit(request *r)
{
    if (r->place == ON_MOVER) {
        movers_submit(r);
        return;
    }
    server *s = r->server;
    pool *pools[] = {[ON_READER] = &s->readers, &s->writers, &s->committer, &s->syncer};
    request_list one = {0};
    request_list_add(&one, r);
    pool_submit(pools[r->place], &one);
}

bool steps_advance(request *r)
{
    loop *l = r->loop;
    while (r->next && r->place == ON_LOOP) {
        step_run(r, &l->runner);
    }
    if (!r->next) {
        return true;
    }
    r->away = true;
    l->away++;
    if (r->connection) {
        MHD_suspend_connection(r->connection);
    }
    if (r->place == ON_COMMITTER) {
        request_list_add(&l->to_commit, r);
    } else {
        submit(r);
    }
    return false;
}

void steps_hand_on(request *r)
{
    if (r->next && r->place != ON_LOOP) {
        submit(r);
    } else {
        loop_return(r->loop, r);
    }
}

tw_status pool_start(pool *p, server *s, unsigned threads, void *(*work)(void *), tw_error *error)
{
    *p = (pool){s, .mutex = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
    if (!buffer_reserve(&p->threads, threads * sizeof(pthread_t))) {
        return fail_memory(error);
    }
    for (unsigned i = 0; i < threads; i++) {
        pthread_t thread;
        TRY(thread_start(&thread, work, p, error));
        buffer_append(&p->threads, &thread, sizeof thread);
    }
    return TW_OK;
}

void *pool_work(void *argument)
{
    pool *p = argument;
    runner with = {.reader.store = p->server->store};
    for (;;) {
        pthread_mutex_lock(&p->mutex);
        while (!p->queue.first && !p->closing) {
            pthread_cond_wait(&p->changed, &p->mutex);
        }
        request *r = request_list_take(&p->queue);
        pthread_mutex_unlock(&p->mutex);
        if (!r) {
            reader_close(&with.reader);
            return NULL;
        }
        step_run(r, &with);
        steps_hand_on(r);
    }
}

void pool_submit(pool *p, request_list *requests)
{
    pthread_mutex_lock(&p->mutex);
    request_list_move(&p->queue, requests);
    pthread_mutex_unlock(&p->mutex);
    pthread_cond_signal(&p->changed);
}

void pool_wake(pool *p)
{
    pool_submit(p, &(request_list){0});
}

void pool_stop(pool *p)
{
    if (!p->server) {
        return;
    }
    pthread_mutex_lock(&p->mutex);
    p->closing = true;
    pthread_mutex_unlock(&p->mutex);
    pthread_cond_broadcast(&p->changed);
    for (size_t i = 0; i < BUFFER_COUNT(p->threads, pthread_t); i++) {
        pthread_join(BUFFER_ITEMS(p->threads, pthread_t)[i], NULL);
    }
    buffer_free(&p->threads);
}
