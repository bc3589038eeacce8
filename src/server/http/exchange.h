/* Takes a request through libmicrohttpd's calls: headers, pieces of the body, the end, the reply.
 */
#pragma once

#include "server/http/request.h"

#include <microhttpd.h>

enum MHD_Result exchange_handle(void *context, struct MHD_Connection *connection, const char *path,
                                const char *method, const char *version, const char *data,
                                size_t *size, void **state);

void exchange_end(void *context, struct MHD_Connection *connection, void **state,
                  enum MHD_RequestTerminationCode why);

/* For a request that came back to its loop after its end. */
void exchange_free(request *r);
