/* The server's certificate, which can be replaced while it runs. */
#pragma once

#include "base/buffer.h"
#include "server/options.h"

#include <microhttpd.h>

/* Starts as zeros. Only the main thread changes it. */
typedef struct certificate {
    buffer chain; /* the texts of the files, terminated */
    buffer key;
    buffer loaded;         /* GnuTLS's credentials, old ones too: a connection may still use them */
    void *_Atomic current; /* of those, for any thread */
} certificate;

/* Reads the options' files. After a failure, the certificate is the one that it was. */
tw_status certificate_load(certificate *c, const server_options *o, tw_error *error);

/* Gives a new connection the current certificate, if there is one. */
void certificate_apply(const certificate *c, struct MHD_Connection *connection);

void certificate_close(certificate *c);
