#include "store/shared/uploads.h"

#include "base/interrupt.h"
#include "base/io.h"
#include "base/threads.h"
#include "store/shared/cached.h"
#include "store/shared/shared.h"

#include <inttypes.h>
#include <unistd.h>

static void ship(shipment *s)
{
    char name[SEGMENT_PATH_BYTES];
    void *bytes = NULL;
    segment_path(s->id, name);
    int code = io_map(s->fd, 0, s->size, &bytes);
    code = code ? code : io_populate(bytes, s->size);
    s->outcome.status =
        code ? fail_errno(&s->outcome, code, "cannot read %s/%s", s->store->folder, name)
             : backend_put(&s->store->shared->backend, name, (slice){bytes, s->size}, &s->outcome);
    io_unmap(bytes, s->size);
    if (s->outcome.status == TW_OK) {
        cached_adopt(s->store, s->fd, s->size);
    } else {
        io_unlink(s->store->folder_fd, name);
    }
    io_close(&s->fd);
}

static void *run_thread(void *context)
{
    shipment *s = context;
    interrupt_watch(interrupter_of_flag(&s->interrupted));
    ship(s);
    return NULL;
}

static void take_segment(shipment *to, segment *s)
{
    *to = (shipment){s->store, s->id, (uint32_t)s->end, s->fd};
    s->fd = -1;
    segment_close(s);
}

static tw_status note_arrival(buffer *arrived, shipment *s, tw_error *error)
{
    placed row = {s->id, s->size};
    s->id = 0;
    TRY(s->outcome.status == TW_OK ? TW_OK : error_copy(error, &s->outcome));
    buffer_append(arrived, &row, sizeof row);
    return arrived->failed ? fail_memory(error) : TW_OK;
}

static tw_status wait_for(placing *p, shipment *s, tw_error *error)
{
    if (s->id == 0) {
        return TW_OK;
    }
    interrupt_join(s->thread, &s->interrupted);
    return note_arrival(&p->arrived, s, error);
}

tw_status placing_start(placing *p, segment *s, tw_error *error)
{
    shipment *next = &p->under_way[p->next++ % PLACING_THREADS];
    TRY(wait_for(p, next, error));
    take_segment(next, s);
    if (thread_start(&next->thread, run_thread, next, NULL) == TW_OK) {
        return TW_OK;
    }
    ship(next);
    return note_arrival(&p->arrived, next, error);
}

tw_status placing_wait(placing *p, tw_error *error)
{
    for (size_t i = 0; i < PLACING_THREADS; i++) {
        TRY(wait_for(p, &p->under_way[i], error));
    }
    return TW_OK;
}

tw_status placing_now(buffer *arrived, segment *s, tw_error *error)
{
    shipment one;
    take_segment(&one, s);
    ship(&one);
    return note_arrival(arrived, &one, error);
}

tw_status placing_commit(catalog *c, slice arrived, tw_error *error)
{
    for (cursor from = {arrived, false}; from.rest.size > 0;) {
        placed row;
        bool added = false;
        cursor_copy(&from, &row, sizeof row);
        TRY(catalog_place(c, row.id, row.size, &added, error));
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

void placing_withdraw(const tw_store *store, slice arrived)
{
    tw_status status = TW_OK;
    for (cursor from = {arrived, false}; status == TW_OK && from.rest.size > 0;) {
        placed row;
        char name[SEGMENT_PATH_BYTES];
        cursor_copy(&from, &row, sizeof row);
        segment_path(row.id, name);
        io_unlink(store->folder_fd, name);
        status = backend_delete(&store->shared->backend, name, NULL);
    }
}

void placing_close(placing *p, const tw_store *store)
{
    /* Nobody will commit them, so an outage is not worth waiting for. */
    for (size_t i = 0; i < PLACING_THREADS; i++) {
        p->under_way[i].interrupted = true;
    }
    for (size_t i = 0; i < PLACING_THREADS; i++) {
        wait_for(p, &p->under_way[i], NULL);
    }
    placing_withdraw(store, buffer_slice(&p->arrived));
    buffer_free(&p->arrived);
}
