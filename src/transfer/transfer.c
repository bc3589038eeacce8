#include "transfer/transfer.h"

#include <stdlib.h>

#define TRANSFER_LANES 4

tw_status tw_transfer_open(const tw_transfer_options *options, tw_transfer **transfer,
                           tw_error *error)
{
    tw_transfer_options given;
    options_read(&given, sizeof given, options);
    tw_transfer *t = calloc(1, sizeof *t);
    tw_status status =
        t ? engine_open(&t->engine, &given, TRANSFER_LANES, error) : fail_memory(error);
    if (status == TW_OK && given.store && !(t->store_folder = strdup(given.store))) {
        status = fail_memory(error);
    }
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
    if (transfer) {
        tw_writer_close(transfer->writer);
        tw_store_close(transfer->store);
        engine_close(&transfer->engine);
        free(transfer->store_folder);
        free(transfer);
    }
}
