/* A few requests before any is timed. They find which API and fields the server takes and how it
 * counts a prompt's tokens, and they warm it up. */
#pragma once

#include "measure/replay/load.h"

/* `load` gives the server, the timeout and the task. `dialect` comes with its model and any API
 * that is asked for. It is an error if the server is not there, or refuses a request like
 * `typical`; not if it only fails, since that is for a run to measure. */
tw_status probe_server(const replay_load *load, replay_request typical, replay_dialect *dialect,
                       tw_error *error);
