#pragma once

#include "server/http/request.h"

/* On the loop: checks the signature, in the headers or the query, and sets `r->key`. A request
 * without one passes, as nobody's. Signed chunks are set up to be checked as they come. */
s3_code authenticate(request *r);
