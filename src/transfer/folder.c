/* The public functions on folders. */
#include "base/interrupt.h"
#include "base/io.h"
#include "source/source.h"
#include "store/maintenance/prune.h"
#include "transfer/transfer.h"

typedef struct lister {
    source_listing listing;
    interrupter stop;
    buffer names; /* each with a NUL */
} lister;

static tw_status add_name(void *context, const s3_object *o, bool is_folder, tw_error *error)
{
    lister *l = context;
    if (o->key.size > l->listing.prefix_size) {
        buffer_add(&l->names, slice_from(o->key, l->listing.prefix_size));
        buffer_add_byte(&l->names, '\0');
    }
    return l->names.failed ? fail_memory(error) : interrupter_check(l->stop, error);
}

tw_status tw_folder_list(tw_transfer *t, const char *address, tw_name_fn *visit, void *context,
                         tw_error *error)
{
    TRY(engine_check_process(&t->engine, error));
    lister l = {{.by_folder = true, .is_folder = true, add_name, &l}, t->sources.stop};
    interrupter outer = transfer_watch(&t->engine);
    tw_status status = source_of(address)->list(&t->sources, address, &l.listing, error);
    interrupt_watch(outer);
    for (size_t at = 0;
         status == TW_OK && at < l.names.size && visit(l.names.data + at, context);) {
        at += strlen(l.names.data + at) + 1;
    }
    buffer_free(&l.names);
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
    tw_status status = source_of(address)->remove(&t->sources, address, error);
    interrupt_watch(outer);
    return status;
}

tw_status tw_reclaim_space(tw_transfer *t, tw_error *error)
{
    TRY(engine_check_process(&t->engine, error));
    interrupter outer = transfer_watch(&t->engine);
    tw_status status = store_sweep(t->store_folder, error);
    interrupt_watch(outer);
    return status;
}
