/* A bucket's CORS rules, which say what the pages of other origins may do in a browser. */
#pragma once

#include "server/http/request.h"

step_fn get_cors, put_cors, delete_cors;

/* The answer to OPTIONS. */
step_fn answer_preflight;

/* For any other request that has an Origin: fills `r->cors_headers` if a rule allows it. */
step_fn apply_cors;
