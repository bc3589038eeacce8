/* Every change goes through one thread, so all that arrive during a commit share the next. */
#include "server/steps.h"

static void commit_group(server *s, request_list *group)
{
    transaction *t = &s->transaction;
    runner with = {.transaction = t};
    uint64_t bytes = 0;
    for (const request *r = group->first; r; r = r->later) {
        bytes += r->commit_bytes;
    }
    tw_error failure;
    tw_status status = transaction_begin(t, bytes, &failure);
    if (status == TW_OK) {
        for (request *r = group->first; r; r = r->later) {
            step_run(r, &with);
        }
        status = transaction_commit(t, &failure);
        s->totals.commits++;
    }
    for (request *r = NULL; (r = request_list_take(group));) {
        /* Even a refusal may rest on a change that is now undone. */
        if (status != TW_OK) {
            r->runner = &with;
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
    server *s = p->server;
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
