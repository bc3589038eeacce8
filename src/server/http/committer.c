/* The thread that waits for commits, since a loop must not. The steps of all requests that arrive
 * during one commit share the next transaction. */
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

static tw_status run_steps(void *context, transaction *t, tw_error *error)
{
    const request_list *group = context;
    step_context with = {.transaction = t};
    for (request *r = group->first; r; r = r->later) {
        (t->runs > 0 ? undo : remember)(r);
        step_run(r, &with);
    }
    return TW_OK;
}

static void commit_group(service *s, request_list *group)
{
    uint64_t bytes = 0;
    for (const request *r = group->first; r; r = r->later) {
        bytes += r->commit_bytes;
    }
    tw_error failure;
    tw_status status = transaction_commit(&s->transaction, bytes, run_steps, group, &failure);
    if (s->transaction.runs > 0) {
        s->totals.commits++;
        s->totals.lost_commits += s->transaction.runs - 1;
    }
    step_context with = {0};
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
