/* The public functions on folders. */
#include "base/clock.h"
#include "base/interrupt.h"
#include "base/io.h"
#include "source/source.h"
#include "store/kept.h"
#include "store/maintenance/prune.h"
#include "transfer/transfer.h"

#include <stdio.h>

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

typedef struct prefix_lister {
    source_listing listing;
    interrupter stop;
    tw_list_fn *visit;
    void *context;
    bool has_enough;
} prefix_lister;

static tw_status pass_on(void *context, const s3_object *o, bool is_folder, tw_error *error)
{
    prefix_lister *l = context;
    char key[TW_KEY_BYTES];
    char tag[TW_KEY_BYTES];
    bool is_bucket = l->listing.bucket.size == 0;
    snprintf(key, sizeof key, "%.*s%s", SLICE_ARG(o->key), is_bucket ? "/" : "");
    snprintf(tag, sizeof tag, "%.*s", (int)o->etag.size, o->etag.size ? o->etag.data : "");
    tw_object_info info = {key, o->size, o->modified_s * NS_PER_S, tag};
    l->has_enough = !l->visit(&info, l->context);
    return l->has_enough ? fail_cancelled(error) : interrupter_check(l->stop, error);
}

tw_status tw_prefix_list(tw_transfer *t, const char *address, bool by_folder, tw_list_fn *visit,
                         void *context, tw_error *error)
{
    TRY(engine_check_process(&t->engine, error));
    prefix_lister l = {{by_folder, false, pass_on, &l}, t->sources.stop, visit, context};
    interrupter outer = transfer_watch(&t->engine);
    tw_status status = source_of(address)->list(&t->sources, address, &l.listing, error);
    interrupt_watch(outer);
    return l.has_enough ? TW_OK : status;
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
    kept_store_release();
    tw_status status = store_sweep(t->store_folder, error);
    interrupt_watch(outer);
    return status;
}
