/* The public functions on folders. */
#include "base/interrupt.h"
#include "base/io.h"
#include "source/source.h"
#include "transfer/transfer.h"

tw_status tw_folder_list(tw_transfer *t, const char *address, tw_name_fn *visit, void *context,
                         tw_error *error)
{
    TRY(engine_check_process(&t->engine, error));
    buffer names = {0};
    interrupter outer = transfer_watch(&t->engine);
    tw_status status = transfer_list(t, address, &names, error);
    interrupt_watch(outer);
    for (size_t at = 0; status == TW_OK && at < names.size && visit(names.data + at, context);) {
        at += strlen(names.data + at) + 1;
    }
    buffer_free(&names);
    return status;
}

tw_status tw_folder_create(tw_transfer *t, const char *address, tw_error *error)
{
    int code = source_of(address)->is_file_tree ? io_make_durable_folders(address) : 0;
    return code ? fail_errno(error, code, "cannot create the folder %s", address) : TW_OK;
}

tw_status tw_remove(tw_transfer *t, const char *address, tw_error *error)
{
    TRY(engine_check_process(&t->engine, error));
    interrupter outer = transfer_watch(&t->engine);
    tw_status status = transfer_remove(t, address, error);
    interrupt_watch(outer);
    return status;
}

tw_status tw_reclaim_space(tw_transfer *t, tw_error *error)
{
    TRY(engine_check_process(&t->engine, error));
    interrupter outer = transfer_watch(&t->engine);
    tw_status status = transfer_sweep_store(t, error);
    interrupt_watch(outer);
    return status;
}
