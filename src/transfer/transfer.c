#include "transfer/transfer.h"

#include "base/options.h"
#include "base/threads.h"

#include <stdlib.h>

/* Most wait for a disk or a server, so their number does not follow the cores. */
#define TRANSFER_LANES THREADS_MAX

tw_status transfer_use_store(tw_transfer *t, const char *folder, tw_error *error)
{
    tw_writer_close(t->writer);
    tw_store_close(t->store);
    free(t->store_folder);
    t->writer = NULL;
    t->store = NULL;
    t->store_folder = folder ? strdup(folder) : NULL;
    return folder && !t->store_folder ? fail_memory(error) : TW_OK;
}

tw_status transfer_open_writer(tw_transfer *t, tw_error *error)
{
    tw_store_options options = {.struct_size = sizeof options, .create = true};
    TRY(t->store ? TW_OK : tw_store_open(t->store_folder, &options, &t->store, error));
    return t->writer ? TW_OK : tw_writer_open(t->store, &t->writer, error);
}

tw_status tw_transfer_open(const tw_transfer_options *options, tw_transfer **transfer,
                           tw_error *error)
{
    *transfer = NULL;
    tw_transfer_options given;
    TRY(options_read(&given, options, error));
    tw_transfer *t = calloc(1, sizeof *t);
    tw_status status =
        t ? engine_open(&t->engine, &given, TRANSFER_LANES, error) : fail_memory(error);
    status = status == TW_OK ? transfer_use_store(t, given.store, error) : status;
    if (status != TW_OK) {
        tw_transfer_close(t);
        t = NULL;
    }
    *transfer = t;
    return status;
}

void tw_transfer_get_stats(tw_transfer *transfer, tw_transfer_stats *stats)
{
    engine_get_stats(&transfer->engine, NULL, stats);
}

void tw_transfer_close(tw_transfer *transfer)
{
    if (transfer && !engine_is_inherited(&transfer->engine)) {
        transfer_use_store(transfer, NULL, NULL);
        engine_close(&transfer->engine);
        free(transfer);
    }
}
