/* Writing an object from host and GPU memory. */
#pragma once

#include "transfer/portion.h"
#include "transfer/transfer.h"

/* write.c. As tw_write. */
tw_status transfer_write(tw_transfer *t, const char *address, const outgoing *from,
                         tw_error *error);

/* upload.c */
tw_status upload(engine *e, s3_client *client, slice key, const outgoing *from, tw_error *error);
