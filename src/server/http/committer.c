/* Every change goes through one thread, so all that arrive during a commit share the next. */
#include "server/http/steps.h"

static void remember(request *r)
{
    r->undo = (__typeof__(r->undo)){r->next, r->metadata.size, r->reply.headers.size,
                                    r->reply.body.size, r->reply.status};
}

static void undo(request *r)
{
    request_then(r, ON_COMMITTER, r->undo.step);
    r->metadata.size = r->undo.metadata;
    r->reply.headers.size = r->undo.headers;
    r->reply.body.size = r->undo.body;
    r->reply.status = r->undo.status;
    buffer_clear(&r->reply.message);
    buffer_clear(&r->reply.details);
}

static tw_status try_group(service *s, const request_list *group, step_context *with,
                           tw_error *error)
{
    transaction *t = &s->transaction;
    uint64_t bytes = 0;
    for (request *r = group->first; r; r = r->later) {
        (t->tries.again ? undo : remember)(r);
        bytes += r->commit_bytes;
    }
    TRY(transaction_begin(t, bytes, error));
    for (request *r = group->first; r; r = r->later) {
        step_run(r, with);
    }
    tw_status status = transaction_commit(t, error);
    (*(t->tries.again ? &s->totals.lost_commits : &s->totals.commits))++;
    return status;
}

static void commit_group(service *s, request_list *group)
{
    step_context with = {.transaction = &s->transaction};
    tw_error failure;
    tw_status status = TW_OK;
    do {
        status = try_group(s, group, &with, &failure);
    } while (status == TW_OK && s->transaction.tries.again);
    for (request *r = NULL; (r = request_list_take(group));) {
        /* Even a refusal may rest on a change that is now undone. */
        if (status != TW_OK) {
            r->context = &with;
            r->next = NULL;
            r->error = failure;
            buffer_clear(&r->reply.message);
            buffer_clear(&r->reply.details);
            r->code = request_failed(r, status);
        }
        steps_hand_on(r);
    }
}

void *committer_work(void *argument)
{
    pool *p = argument;
    service *s = p->service;
    for (bool more = true; more;) {
        request_list group = {0};
        pthread_mutex_lock(&p->mutex);
        while (!p->queue.first && !p->closing && !s->seal_wanted) {
            pthread_cond_wait(&p->changed, &p->mutex);
        }
        request_list_move(&group, &p->queue);
        more = group.first || !p->closing;
        pthread_mutex_unlock(&p->mutex);
        if (s->seal_wanted) {
            transaction_seal(&s->transaction);
            s->seal_wanted = false;
        }
        if (group.first) {
            commit_group(s, &group);
        }
    }
    return NULL;
}
