#include "source/batch.h"

#include "base/interrupt.h"
#include "transfer/transfer.h"

static tw_status check_batch(const tw_transfer *t, bool is_open, tw_error *error)
{
    TRY(engine_check_process(&t->engine, error));
    if (t->sources.in_batch != is_open) {
        return fail(error, TW_INVALID, "the transfer has %s batch open",
                    is_open ? "no" : "another");
    }
    return TW_OK;
}

tw_status tw_changes_begin(tw_transfer *t, bool hand_over, tw_error *error)
{
    TRY(check_batch(t, false, error));
    t->sources.in_batch = true;
    t->sources.hands_over = hand_over;
    return TW_OK;
}

tw_status tw_changes_adopt(tw_transfer *t, const void *handover, size_t size, tw_error *error)
{
    TRY(check_batch(t, true, error));
    if (t->sources.hands_over) {
        return fail(error, TW_INVALID, "a batch that hands over cannot adopt");
    }
    interrupter outer = transfer_watch(&t->engine);
    tw_status status = size > 0 ? batch_adopt(&t->sources, (slice){handover, size}, error) : TW_OK;
    interrupt_watch(outer);
    return status;
}

tw_status tw_changes_end(tw_transfer *t, tw_range *handover, tw_error *error)
{
    TRY(check_batch(t, true, error));
    if (t->sources.hands_over && !handover) {
        return fail(error, TW_INVALID, "the batch hands over, and needs a place for that");
    }
    buffer made = {0};
    interrupter outer = transfer_watch(&t->engine);
    tw_status status = batch_end(&t->sources, &made, error);
    interrupt_watch(outer);
    if (status != TW_OK) {
        buffer_free(&made);
    }
    if (handover) {
        *handover = (tw_range){.memory = made.data, .size = made.size};
    }
    return status;
}
