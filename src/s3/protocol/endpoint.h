/* A service's URL, taken apart. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

typedef struct endpoint {
    const char *scheme; /* "http://" or "https://" */
    slice host;         /* with its port, unless that is the scheme's own */
    slice path;         /* with no '/' at its end */
} endpoint;

/* The result points into `url`. An error does not quote a URL that holds a password. */
tw_status endpoint_parse(const char *url, endpoint *e, tw_error *error);

/* A region's name goes into a host's, so it is letters, digits, '-' and '_' only. */
#define REGION_BYTES 64
bool region_is_valid(slice name);

/* Appends the name of AWS's own host for a service, "s3" or "sts". */
void endpoint_aws_host(const char *service, const char *region, bool fips, bool dual_stack,
                       buffer *host);
