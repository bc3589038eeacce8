/* The console: one page, which browses the store through signed requests like any other client.
 *
 * Objects are served from the same origin as the page, and anybody who may write one could put a
 * script in it. So the page is sandboxed: the browser gives it an origin of its own, which no other
 * page can reach into, and runs only the script whose hash it is told. Its requests are therefore
 * cross-origin ones. They carry CONSOLE_PARAMETER, which lets any page read their replies. That
 * gives nothing away, since whoever has a signed address can fetch it anyway. */
#pragma once

#include "server/http/request.h"

#define CONSOLE_PARAMETER "x-tensorwell-console"

step_fn get_console, get_console_overview, get_console_activity;

/* Fills `r->cors_headers` if the request is the console's, and says whether it is. */
bool console_admit(request *r);
