/* PostObject: an upload by form, whose signed policy says what the form may hold. */
#pragma once

#include "server/http/request.h"

/* Checks the form's fields against its policy, and then makes them the request's key and headers.
 * Nothing that the request's own headers say of an object counts, as no signature covers them. */
step_fn post_take_fields;

step_fn post_object;
