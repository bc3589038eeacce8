/* A loader's place in an epoch, as JSON. docs/internals/formats.md has its fields. */
#pragma once

#include "feed/formats/samples.h"
#include "feed/order/order.h"

/* Replaces the text. `done` is how many batches of the order's partition have been delivered. */
tw_status state_save(const samples *s, const order *o, uint64_t done, buffer *text,
                     tw_error *error);

/* Resumes the order. After a failure it is fit only to be freed. */
tw_status state_load(samples *s, order *o, const char *text, tw_error *error);

/* What tells one dataset's samples from another's. */
uint64_t state_names_digest(const samples *s);
