/* A loader's place in an epoch, as JSON. docs/internals/formats.md has its fields. */
#pragma once

#include "feed/formats/samples.h"
#include "feed/order/order.h"

#include <jansson.h>

/* `done` is how many batches of the order's partition have been delivered, and `samples_after` how
 * many samples of the next. NULL if memory runs out. */
json_t *state_make(const samples *s, const order *o, uint64_t done, uint32_t samples_after);

/* How much of its epoch all ranks have read, from 0 to 1. The state may be NULL. */
double state_share_read(const json_t *state);

/* Fails unless a state of any kind of loader is of this one, which `words` name. */
tw_status state_check_kind(const json_t *state, const char *kind, const char *words, int version,
                           tw_error *error);

/* Resumes the order. After a failure it is fit only to be freed. */
tw_status state_load(samples *s, order *o, json_t *state, tw_error *error);

/* What tells one dataset's samples from another's. */
uint64_t state_names_digest(const samples *s);
