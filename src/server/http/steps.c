#include "server/http/steps.h"

#include "base/threads.h"

#include <poll.h>
#include <sys/eventfd.h>

/* Compaction moves an object once. A segment that stays missing is damage. */
#define ATTEMPTS 3

static s3_code attempt(request *r, step_fn *step, step_context *with)
{
    r->next = NULL;
    r->context = with;
    r->error.status = TW_OK;
    with->catalog = with->transaction ? with->transaction->catalog : NULL;
    s3_code code = step(r);
    if (with->catalog && !with->view && !with->transaction) {
        store_end(r->service->store, with->catalog, TW_OK, NULL);
    }
    return code;
}

void step_run(request *r, step_context *with)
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
        metrics_add(with->cold_reads, 1);
        r->code = request_then(r, ON_READER, step);
    }
    if (r->code != S3_OK) {
        r->next = NULL;
    }
}

void steps_hand_on(request *r)
{
    if (!r->next || r->place == ON_LOOP) {
        mailbox_post(r->loop, r);
    } else if (r->place == ON_RDMA) {
        mailbox_post(r->rdma_thread, r);
    } else {
        service *s = r->service;
        pool *pools[] = {[ON_READER] = &s->readers, &s->writers, &s->committer, &s->syncer};
        request_list one = {0};
        request_list_add(&one, r);
        pool_submit(pools[r->place], &one);
    }
}

void request_list_add(request_list *list, request *r)
{
    r->later = NULL;
    request_list_move(list, &(request_list){r, r});
}

void request_list_move(request_list *to, request_list *from)
{
    if (from->first) {
        *(to->first ? &to->last->later : &to->first) = from->first;
        to->last = from->last;
        from->first = NULL;
    }
}

request *request_list_take(request_list *list)
{
    request *r = list->first;
    if (r) {
        list->first = r->later;
    }
    return r;
}

bool mailbox_open(mailbox *m)
{
    *m = (mailbox){eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), PTHREAD_MUTEX_INITIALIZER};
    return m->wake_fd >= 0;
}

void mailbox_wake(mailbox *m)
{
    eventfd_write(m->wake_fd, 1);
}

void mailbox_post(mailbox *m, request *r)
{
    pthread_mutex_lock(&m->mutex);
    bool first = !m->requests.first;
    request_list_add(&m->requests, r);
    pthread_mutex_unlock(&m->mutex);
    if (first) {
        mailbox_wake(m);
    }
}

void mailbox_take(mailbox *m, request_list *to)
{
    pthread_mutex_lock(&m->mutex);
    request_list_move(to, &m->requests);
    pthread_mutex_unlock(&m->mutex);
}

void mailbox_wait(mailbox *m, int other_fd, int timeout_ms)
{
    struct pollfd fds[] = {{m->wake_fd, POLLIN, 0}, {other_fd, POLLIN, 0}};
    poll(fds, COUNT_OF(fds), timeout_ms);
    if (fds[0].revents) {
        eventfd_read(m->wake_fd, &(eventfd_t){0});
    }
}

tw_status pool_start(pool *p, service *s, unsigned threads, void *(*work)(void *), tw_error *error)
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
    step_context with = {.reader.store = p->service->store};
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
    if (!p->service) {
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
