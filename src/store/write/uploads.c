#include "store/write/uploads.h"

#include "base/interrupt.h"
#include "base/io.h"
#include "base/threads.h"
#include "store/catalog/replica.h"

#include <inttypes.h>
#include <unistd.h>

static void run_upload(segment_upload *s)
{
    s->outcome.status =
        s->store->backend->segments->upload(s->store, s->id, s->fd, s->size, &s->outcome);
    io_close(&s->fd);
}

static void *run_thread(void *context)
{
    segment_upload *s = context;
    interrupt_watch(interrupter_of_flag(&s->interrupted));
    run_upload(s);
    return NULL;
}

static void take_segment(segment_upload *to, segment *s)
{
    *to = (segment_upload){s->store, s->id, (uint32_t)s->end, s->fd};
    s->fd = -1;
    segment_close(s);
}

static tw_status note_arrival(buffer *arrived, segment_upload *s, tw_error *error)
{
    segment_row row = {s->id, s->size};
    s->id = 0;
    if (s->outcome.status != TW_OK) {
        return error_copy(error, &s->outcome);
    }
    buffer_append(arrived, &row, sizeof row);
    return arrived->failed ? fail_memory(error) : TW_OK;
}

static tw_status wait_for(upload_queue *p, segment_upload *s, tw_error *error)
{
    if (s->id == 0) {
        return TW_OK;
    }
    interrupt_join(s->thread, &s->interrupted);
    return note_arrival(&p->arrived, s, error);
}

tw_status uploads_start(upload_queue *p, segment *s, tw_error *error)
{
    segment_upload *next = &p->under_way[p->next++ % UPLOAD_THREADS];
    TRY(wait_for(p, next, error));
    take_segment(next, s);
    if (thread_start(&next->thread, run_thread, next, NULL) == TW_OK) {
        return TW_OK;
    }
    run_upload(next);
    return note_arrival(&p->arrived, next, error);
}

tw_status uploads_wait(upload_queue *p, tw_error *error)
{
    for (size_t i = 0; i < UPLOAD_THREADS; i++) {
        TRY(wait_for(p, &p->under_way[i], error));
    }
    return TW_OK;
}

tw_status uploads_run_one(buffer *arrived, segment *s, tw_error *error)
{
    segment_upload one;
    take_segment(&one, s);
    run_upload(&one);
    return note_arrival(arrived, &one, error);
}

tw_status uploads_register(catalog *c, slice arrived, tw_error *error)
{
    for (cursor from = {arrived, false}; from.rest.size > 0;) {
        segment_row row;
        bool added = false;
        cursor_copy(&from, &row, sizeof row);
        TRY(catalog_add_remote(c, row.id, (uint32_t)row.size, &added, error));
        if (!added) {
            return fail(error, TW_IO,
                        "segment %" PRIu32
                        " waited for its commit for so long that it was collected "
                        "as garbage; write again",
                        row.id);
        }
    }
    return TW_OK;
}

void uploads_withdraw(const tw_store *store, slice arrived)
{
    tw_status status = TW_OK;
    for (cursor from = {arrived, false}; status == TW_OK && from.rest.size > 0;) {
        segment_row row;
        cursor_copy(&from, &row, sizeof row);
        status = store->backend->segments->remove(store, row.id, NULL);
    }
}

void uploads_close(upload_queue *p, const tw_store *store)
{
    /* Nobody will commit them, so an outage is not worth waiting for. */
    for (size_t i = 0; i < UPLOAD_THREADS; i++) {
        p->under_way[i].interrupted = true;
    }
    for (size_t i = 0; i < UPLOAD_THREADS; i++) {
        wait_for(p, &p->under_way[i], NULL);
    }
    uploads_withdraw(store, buffer_slice(&p->arrived));
    buffer_free(&p->arrived);
}
